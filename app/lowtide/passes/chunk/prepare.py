"""Rewrites that save nothing by themselves, but leave a model that the axis rules can split."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from graphlib import TopologicalSorter

import onnx_ir as ir

from lowtide.graph.onnx.conversion import opset_of
from lowtide.graph.onnx.files import OnnxModel, clone_model
from lowtide.graph.onnx.operators import draws_numbers, is_standard
from lowtide.graph.onnx.structure import FreshNames
from lowtide.graph.onnx.symbolic import Dim
from lowtide.graph.onnx.symbolic.dims import Undecided, is_nonnegative
from lowtide.graph.onnx.traits import MICROSOFT, Trait
from lowtide.passes.chunk.builder import SizedBuilder
from lowtide.passes.chunk.decompositions import (
    decompose_attention,
    decompose_multi_head_attention,
    decompose_norm,
    decompose_projected_attention,
)
from lowtide.passes.chunk.quantization import (
    decompose_dynamic_quantization,
    made_by_columns,
    quantize_in_blocks,
    range_axis,
)
from lowtide.passes.chunk.rules.op import Blocked, Op, require
from lowtide.passes.chunk.scope import reads_shape
from lowtide.passes.chunk.sizes import Shape, Sizes, Tensor
from lowtide.passes.edits import drop_unused


@dataclass(frozen=True)
class _Pattern:
    write: Callable[[SizedBuilder, Op], Mapping[ir.Value, ir.Value]]
    """Gives the values that replace the node's outputs, or raises Blocked."""
    least_share: float = 0.0
    """A rewrite that slows a node is applied only if it makes this share of the largest tensor."""
    match: Callable[[Op], object] = lambda _: None
    """Changes nothing, and raises Blocked for most nodes that `write` would refuse."""


def prepared(
    model: OnnxModel, sizes: Sizes, *, in_blocks: bool = False
) -> tuple[OnnxModel, Sizes] | None:
    """A clone with the same interface and function. None if no pattern applies.

    These rewrites are not guarded, so they see only the shapes that are proven. With `in_blocks`,
    a dynamic quantization takes that other form, and at least one must.
    """
    if not any(_matches(model, sizes, _IN_BLOCKS if in_blocks else _PATTERNS)):
        return None
    model, sample = clone_model(model), (sizes.inputs, sizes.traced)
    sizes = Sizes.of(model.ir, *sample, speculates=False) if sizes.has_guards else sizes.copy()
    graph, opset = model.ir.graph, opset_of(model)
    names, changed = FreshNames(graph), False
    patterns = {**_PATTERNS, "": _PATTERNS[""] | _IN_BLOCKS[""]} if in_blocks else _PATTERNS
    for node, pattern in _matches(model, sizes, patterns):
        with suppress(Blocked, Undecided):
            build, op = SizedBuilder(names, opset, sizes), Op(node, sizes, opset)
            results = pattern.write(build, op)
            require(not op.assumed)
            build.splice(node, results)
            changed = True
    drop_unused(graph)
    return (model, Sizes.of(model.ir, *sample)) if changed else None


def _matches(
    model: OnnxModel, sizes: Sizes, patterns: Mapping[str, Mapping[str, _Pattern]]
) -> Iterator[tuple[ir.Node, _Pattern]]:
    """The nodes that a pattern may apply to. The caller may rewrite each as it comes."""
    made_bytes = {node: sum(map(sizes.activation_bytes, node.outputs)) for node in model.ir.graph}
    largest_bytes, opset = max(made_bytes.values(), default=0), opset_of(model)
    for node, size_bytes in made_bytes.items():
        pattern = patterns.get(node.domain, {}).get(node.op_type)
        if pattern and size_bytes > pattern.least_share * largest_bytes:
            with suppress(Blocked, Undecided):
                pattern.match(Op(node, sizes, opset))
                yield node, pattern


def _cancel_reshapes(build: SizedBuilder, op: Op) -> dict[ir.Value, ir.Value]:
    """Drops a pair of Reshapes with only elementwise nodes between them. `op` is the second.

    Exporters flatten [batch, tokens, features] for each Gemm and restore it for the activation.
    Rows of the flat matrix are no rows of the other shape, so the pair would end a region there.
    """
    entries, steps = _between_reshapes(op)
    inside = {*entries, *steps}
    values = [node.outputs[0] for node in (*entries, *steps)]
    readers = dict.fromkeys(use.node for value in values for use in value.uses())
    others = [node for node in readers if node not in inside and node is not op.node]
    require(all(map(reads_shape, others)) and not any(v.is_graph_output() for v in values))

    flat = {node.outputs[0]: node.inputs[0] for node in entries}
    for node in steps:
        inputs = [value and flat.get(value, value) for value in node.inputs]
        like = Tensor(op.sizes[node.outputs[0]].dtype, op.out)
        result = build.op(node.op_type, *inputs, like=like, **node.attributes)
        flat[node.outputs[0]] = result
    if len(entries) == 1:
        _replace_shape_readers(build, others, Op(entries[0], op.sizes, op.opset))
    return {op.node.outputs[0]: result}


def _between_reshapes(back: Op) -> tuple[list[ir.Node], list[ir.Node]]:
    """The Reshapes that leave `back`'s shape, and the nodes from there to it, in order."""
    sources: dict[ir.Node, list[ir.Node]] = {}
    pending = [_maker(back, 0)]
    for node in pending:
        if node not in sources:
            sources[node] = _reshaped_sources(Op(node, back.sizes, back.opset), back)
            pending += sources[node]
    nodes = list(TopologicalSorter(sources).static_order())
    entries = [node for node in nodes if node.op_type == "Reshape"]
    require(steps := [node for node in nodes if node.op_type != "Reshape"])
    return entries, steps


def _reshaped_sources(op: Op, back: Op) -> list[ir.Node]:
    node, reshaped = op.node, back.shape()
    require(is_standard(node) and len(node.outputs) == 1 and op.out == reshaped)
    if node.op_type == "Reshape":
        require(op.shape() == back.out)
        return []
    require(node.op_type in Trait.ELEMENTWISE.op_types and not draws_numbers(node))
    makers = [
        _maker(op, p) for p in op.positions if not _fits_both(op.shape(p), reshaped, back.out)
    ]
    require(makers)
    return makers


def _maker(op: Op, position: int) -> ir.Node:
    if (node := op.input(position).producer()) is None:
        raise Blocked
    return node


def _fits_both(operand: Shape, first: Shape, second: Shape) -> bool:
    """Whether it meets the same elements when it is broadcast to either shape."""
    ones = next((axis for axis, extent in enumerate(operand) if not extent.is_one), len(operand))
    rank = len(operand) - ones
    return len(operand) <= len(second) and (not rank or first[-rank:] == second[-rank:])


def _replace_shape_readers(build: SizedBuilder, readers: list[ir.Node], entry: Op) -> None:
    """Give Shape nodes the Reshape's own operand, or they would keep the old tensors alive."""
    operand = entry.sizes.get(entry.node.inputs[1])
    if (
        not operand
        or operand.contents is None
        or not all(map(is_nonnegative, operand.contents.tolist()))
    ):
        return
    for reader in readers:
        if reader.graph is entry.node.graph and build.sizes.get(reader.outputs[0]):
            own = build.nested()
            shape = _explicit_shape(own, entry, operand.contents.tolist())
            own.splice(reader, {reader.outputs[0]: own.part_of_shape(shape, reader)})


def _explicit_shape(build: SizedBuilder, reshape: Op, entries: list[Dim]) -> ir.Value:
    """The operand, with the input's size wherever a 0 would copy that."""
    operand, given = reshape.input(1), reshape.input(0)
    for axis, (entry, extent) in enumerate(zip(entries, reshape.out, strict=True)):
        if entry != extent.dim:
            stated = build.entry(operand, axis)
            flag = build.vector(dtype=ir.DataType.BOOL)
            is_zero = build.op("Equal", build.ints(stated), build.ints(0), like=flag)
            size = build.select(is_zero, build.length(given, axis), stated)
            operand = build.with_entry(operand, axis, size)
    return operand


_STANDARD_PATTERNS = {
    "Attention": _Pattern(decompose_attention),
    "DynamicQuantizeLinear": _Pattern(decompose_dynamic_quantization, match=range_axis),
    "InstanceNormalization": _Pattern(decompose_norm, least_share=0.3),
    "Reshape": _Pattern(_cancel_reshapes, match=_between_reshapes),
}
_CONTRIB_PATTERNS = {
    "Attention": _Pattern(decompose_projected_attention),
    "MultiHeadAttention": _Pattern(decompose_multi_head_attention),
}
_PATTERNS = {"": _STANDARD_PATTERNS, MICROSOFT: _CONTRIB_PATTERNS}
_IN_BLOCKS = {"": {"DynamicQuantizeLinear": _Pattern(quantize_in_blocks, match=made_by_columns)}}
