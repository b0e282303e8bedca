"""Recognises a decoder with a cache, and the part that each of its inputs plays.

Such a model reads some new tokens and the keys and values of all earlier ones, and returns the
cache grown by the new tokens. This serves only to make inputs: no rewrite relies on it.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import onnx_ir as ir

from lowtide.graph.onnx.interface import DeclaredInput, Dynamic, declared_inputs
from lowtide.graph.onnx.structure import name_of
from lowtide.graph.onnx.traits import MICROSOFT

_PAST_OPERANDS = {
    ("", "Attention"): (4, 5),
    (MICROSOFT, "Attention"): (4,),
    (MICROSOFT, "GroupQueryAttention"): (3, 4),
    (MICROSOFT, "MultiHeadAttention"): (6, 7),
    (MICROSOFT, "QAttention"): (8,),
}
"""Each has the past on its last axis but one."""

_COPIES = ("Cast", "Identity")
_LEAST_CACHE_RANK = 3


@dataclass(frozen=True)
class Decoder:
    caches: Mapping[str, int]
    """The inputs that hold the past, each with the axis along which it grows."""
    tokens: str
    """Its first two axes are the batch and the new tokens."""
    masks: tuple[str, ...]
    """Their last axis covers the past and the new tokens."""
    positions: tuple[str, ...]
    extends_batches: bool
    """Whether it takes a batch of several new tokens after a past. GroupQueryAttention does not."""


def find_decoder(model: ir.Model) -> Decoder | None:
    values = {name_of(value): value for value in model.graph.inputs}
    has_present = any(name_of(value).startswith("present") for value in model.graph.outputs)
    inputs = [each for each in declared_inputs(model) if each.dimensions]
    caches = {
        each.name: axis
        for each in inputs
        if (axis := _past_axis(each, values[each.name], has_present)) is not None
    }
    # What comes from an encoder keeps its length.
    own = [each for each in inputs if each.name not in caches and not _is(each, "encoder", "cross")]
    masks = [each for each in own if _is(each, "mask")]
    positions = [each for each in own if _is(each, "position") and each.dtype.is_integer()]
    rest = [each for each in own if each not in (*masks, *positions) and _rank(each) > 1]
    if not caches or not rest:
        return None
    tokens = min(rest, key=lambda each: not each.dtype.is_integer())
    readers = {node.op_type for name in caches for node in values[name].consumers()}
    return Decoder(
        caches,
        tokens.name,
        tuple(each.name for each in masks if _rank(each) > 1),
        tuple(each.name for each in positions),
        extends_batches="GroupQueryAttention" not in readers,
    )


def _past_axis(declared: DeclaredInput, value: ir.Value, has_present: bool) -> int | None:
    """By what the graph does with the input or, failing that, by the names that exporters use."""
    dimensions, rank = declared.dimensions or (), _rank(declared)
    if rank < _LEAST_CACHE_RANK:
        return None
    dynamic = {at: each for at, each in enumerate(dimensions) if isinstance(each, Dynamic)}
    if (axis := _grown_axis(value)) is not None:
        return axis % rank if axis % rank in dynamic else None
    named = (at for at, each in dynamic.items() if each.named and "past" in each.name.lower())
    return next(named, None) if has_present and _is(declared, "past") else None


def _grown_axis(value: ir.Value) -> int | None:
    """Where attention appends to it, or a Concat whose result is both read and returned."""
    for node, at in value.uses():
        if at in _PAST_OPERANDS.get((node.domain, node.op_type), ()):
            return -2
        if node.op_type == "Concat" and at == 0 and len(node.inputs) == 2:
            grown, new = node.outputs[0], node.inputs[1]
            if new and new.producer() and _is_returned(grown) and _is_read(grown):
                return node.attributes.get_int("axis")
        if node.op_type in _COPIES and (axis := _grown_axis(node.outputs[0])) is not None:
            return axis
    return None


def _is_returned(value: ir.Value) -> bool:
    copies = (node.outputs[0] for node in value.consumers() if node.op_type in _COPIES)
    return any(each.is_graph_output() for each in (value, *copies))


def _is_read(value: ir.Value) -> bool:
    return any(node.op_type not in _COPIES for node in value.consumers())


def _is(declared: DeclaredInput, *words: str) -> bool:
    return any(word in declared.name.lower() for word in words)


def _rank(declared: DeclaredInput) -> int:
    return len(declared.dimensions or ())
