"""Computes an fp16 model in fp32, as onnxruntime's CPU provider does anyway.

The provider casts around each operator that has no fp16 kernel, but only after its fusions, and it
folds the casts of weights only in the main graph. In a loop or an If, each weight would be cast in
every trip and never packed. With the casts written out, the other passes see a float model.

Postcondition: the same interface, and the same function up to fp16's rounding. Large weights are
still stored in fp16, and so is what is only moved: a table's lookup, or a cache that is returned.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from lowtide.contract.wording import counted
from lowtide.graph.onnx.contrib import contrib_rule
from lowtide.graph.onnx.files import OnnxModel, clone_model
from lowtide.graph.onnx.operators import (
    draws_numbers,
    fixed_tensor,
    is_operator,
    is_quantized,
    is_standard,
)
from lowtide.graph.onnx.structure import FreshNames, bodies, name_of
from lowtide.graph.onnx.traits import Trait, has_trait
from lowtide.passes.base import Applied, Constraints, FixedPass, Inapplicable, Proposal
from lowtide.passes.builder import Builder
from lowtide.passes.edits import drop_unused, replacement_for
from lowtide.passes.onnx_program import OnnxProgram, SizedModel

_HALF, _FULL = ir.DataType.FLOAT16, ir.DataType.FLOAT

_SUFFIX = ":fp32"

_MOST_COPIED_BYTES = 32
"""Constants up to this size are written in fp32, so that bodies can copy them for their fusions."""

_BOUND_TO_TYPES = ("Cast", "Dequantize", "EyeLike", "Optional", "Sequence")
"""Parts of the names of operators that name a type, or that hold tensors of one."""


class Widen(FixedPass[OnnxProgram]):
    name = "widen"
    only_prepares = True

    def propose(self, program: OnnxProgram, constraints: Constraints) -> Iterable[Proposal[None]]:
        if not program.sized.analysis(_half_nodes):
            raise Inapplicable("Nothing is computed in fp16.")
        return super().propose(program, constraints)

    def apply(self, program: OnnxProgram, parameters: None) -> Applied[OnnxProgram]:
        sized = program.sized
        traced = {
            name + _SUFFIX: replace(info, dtype=_FULL, data=None)
            for name, info in sized.traced.items()
            if info.dtype == _HALF
        }
        result = replace(sized.rewritten(widened(sized)), traced={**traced, **sized.traced})
        summary = (
            f"Wrote {counted(len(sized.analysis(_half_nodes)), 'fp16 node')} in fp32, in which "
            "onnxruntime runs them on a CPU. For a device that computes in fp16, disable this pass."
        )
        return Applied(replace(program, sized=result), summary)


def widened(sized: SizedModel) -> OnnxModel:
    model, chosen = replace(clone_model(sized.model), declared={}), sized.analysis(_half_nodes)
    pairs = list(zip(sized.model.ir.graph.all_nodes(), model.ir.graph.all_nodes(), strict=True))
    dtypes = {value.name: info.dtype for value, info in sized.env.items()}
    widener = _Widener(Builder(FreshNames(model.ir.graph)), dtypes)
    for own, node in pairs:
        if own in chosen:
            widener.widen(node)
        elif is_operator(node, "Cast") or has_trait(node, Trait.READS_ONLY_SHAPE):
            widener.skip_rounding(node)
    drop_unused(model.ir.graph)
    return model


def _half_nodes(sized: SizedModel) -> set[ir.Node]:
    """The nodes that compute in fp16, and those that move their results to the next."""
    env, found = sized.env, set[ir.Node]()
    for node in sized.model.ir.graph.all_nodes():
        values = [value for value in (*node.inputs, *node.outputs) if value and value.name]
        halves = [v for v in node.inputs if v and v in env and env[v].dtype == _HALF]
        if not (halves and _takes_floats(node) and all(value in env for value in values)):
            continue
        moves = any(has_trait(node, each) for each in (Trait.DATA_MOVEMENT, Trait.VIEW))
        returns = any(value.is_graph_output() for value in node.outputs[0 if moves else 1 :])
        if not returns and (not moves or any(value.producer() in found for value in halves)):
            found.add(node)
    return found


def _takes_floats(node: ir.Node) -> bool:
    """Whether it may have fp32 wherever it has fp16."""
    is_known = is_standard(node) or contrib_rule(node.domain, node.op_type) is not None
    is_bound = any(part in node.op_type for part in _BOUND_TO_TYPES) or is_quantized(node)
    is_opaque = bodies(node) or draws_numbers(node) or has_trait(node, Trait.READS_ONLY_SHAPE)
    return is_known and not (is_bound or is_opaque)


class _Widener:
    """Keeps the fp16 form of each value, as a Cast that is dropped if nobody reads it."""

    def __init__(self, build: Builder, dtypes: dict[str | None, ir.DataType]) -> None:
        self._build, self._dtypes = build, dtypes
        self._computed: dict[ir.Value, ir.Value] = {}
        self._cast: dict[ir.Value, ir.Value] = {}

    def widen(self, node: ir.Node) -> None:
        for position, value in enumerate(node.inputs):
            if value and self._dtypes.get(value.name) == _HALF:
                node.replace_input_with(position, self._full(value))
        for full in (value for value in node.outputs if self._dtypes.get(value.name) == _HALF):
            half = replacement_for(full)
            full.name, full.type = self._build.names.like(name_of(full) + _SUFFIX), None
            full.shape, self._dtypes[full.name] = None, _FULL
            full.replace_all_uses_with(half, replace_graph_outputs=True)
            self._build.node("Cast", full, outputs=[half], to=_HALF)
            self._place_after(full)
            self._computed[half] = full

    def skip_rounding(self, reader: ir.Node) -> None:
        """For a node that takes any type."""
        if (given := reader.inputs[0]) in self._computed:
            reader.replace_input_with(0, self._computed[given])

    def _full(self, half: ir.Value) -> ir.Value:
        if known := self._computed.get(half) or self._cast.get(half):
            return known
        maker, tensor = half.producer(), fixed_tensor(half)
        source = (maker.inputs[0] if maker and is_operator(maker, "Cast") else None) or half
        if self._dtypes.get(source.name) == _FULL:
            return source
        full = self._cast[half] = self._build.value(name_of(half) + _SUFFIX)
        if tensor is not None and tensor.nbytes <= _MOST_COPIED_BYTES:
            data = ir.tensor(tensor.numpy().astype(np.float32))
            self._build.node("Constant", outputs=[full], value=data)
        else:
            self._build.node("Cast", source, outputs=[full], to=_FULL)
        self._place_after(half)
        return full

    def _place_after(self, value: ir.Value) -> None:
        """In the value's own graph, where onnxruntime folds the Cast of a weight."""
        graph = value.graph
        assert graph is not None
        if maker := value.producer():
            graph.insert_after(maker, self._build.taken())
        else:
            graph.insert_before(graph[0], self._build.taken())
