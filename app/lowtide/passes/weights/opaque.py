"""Chooses the weights to hide from onnxruntime, which then reads them where they are mapped.

| Reader | The copy that is saved | The price |
| --- | --- | --- |
| A convolution | One in its kernel's layout, for good | A slower kernel |
| A product | The packed one, which even if saved exists while loading | Packing in each run |
| A view of a table | The folded view, for good | None |

Choosing among them is a knapsack, which is filled greedily by bytes for time.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate

import onnx_ir as ir

from lowtide.contract.quantities import format_bytes
from lowtide.contract.wording import counted
from lowtide.graph.onnx.conversion import opset_of
from lowtide.graph.onnx.costs import FLOPS_PER_BYTE, flops
from lowtide.graph.onnx.sizes import is_dynamic
from lowtide.graph.onnx.structure import name_of
from lowtide.graph.onnx.tensor_info import ShapeEnv
from lowtide.passes.base import Applied, Constraints, Inapplicable, Pass, Proposal
from lowtide.passes.onnx_program import OnnxProgram, SizedModel
from lowtide.passes.weights.external import views_a_table
from lowtide.passes.weights.layout import Use, WeightLayout, mapped_weights

_LEAST_OPSET = 8
_LEAST_BYTES = 1 << 13
_LEAST_SPIKE_BYTES = 4 << 20

_CONVOLUTIONS = {"Conv": 1, "FusedConv": 1, "QLinearConv": 3}
_PRODUCTS = ("FusedMatMul", "Gemm", "MatMul")
_FOLDED_INTO_CONV = ("Add", "BatchNormalization", "Mul")

_CONV_SLOWDOWN, _GROUPED_SLOWDOWN, _SMALL_PRODUCT_SLOWDOWN = 0.44, 2.0, 1.4
"""Measured, as shares of the kernel's own time. A product of one row is not slowed."""

_SHARES = (1, 0.75, 0.5, 0.25, 0)
"""Of the overhead that is allowed, or that all weights would take: one proposal for each."""


@dataclass(frozen=True)
class _Copy:
    use: Use
    size_bytes: int
    overhead: float
    is_packed: bool


@dataclass(frozen=True)
class Opaque(Pass[OnnxProgram, tuple[int, ...]]):
    """Its parameters are places among the model's copies."""

    name = "opaque"
    parameters = tuple[int, ...]

    only_if_free: bool = False

    def propose(
        self, program: OnnxProgram, constraints: Constraints
    ) -> Iterator[Proposal[tuple[int, ...]]]:
        if not program.weights or opset_of(program.model) < _LEAST_OPSET:
            raise Inapplicable(f"It needs mapped weights, and opset {_LEAST_OPSET} or later.")
        copies, wanted = _copies_of(program), self._wanted(program, program.weights)
        totals = list(accumulate(copies[at].overhead for at in wanted))
        limit = 0 if self.only_if_free else min(constraints.max_overhead, max(totals, default=0))
        counts = {sum(total <= share * limit for total in totals) for share in _SHARES} - {0}
        if not (counts or self.only_if_free):
            raise Inapplicable("No copy of a weight can be saved within the overhead allowed.")
        for count in sorted(counts, reverse=True):
            yield Proposal(tuple(wanted[:count]))

    def apply(self, program: OnnxProgram, parameters: tuple[int, ...]) -> Applied[OnnxProgram]:
        assert program.weights is not None
        copies = _copies_of(program)
        uses = program.weights.opaque | {copies[at].use for at in parameters}
        hidden = [each for each in copies if each.use in uses]
        layout = WeightLayout(uses, math.fsum(each.overhead for each in hidden))
        size = format_bytes(sum(each.size_bytes for each in hidden))
        summary = f"Hid {counted(len(hidden), 'weight')}, of {size} in all, behind a Reshape."
        return Applied(replace(program, weights=layout), summary)

    def _wanted(self, program: OnnxProgram, layout: WeightLayout) -> list[int]:
        """The best first. A saved packing matters only where it exceeds the memory of a run."""
        copies, run_bytes = _copies_of(program), 0 if self.only_if_free else program.peak_bytes
        spike_bytes = max(run_bytes, _LEAST_SPIKE_BYTES) if program.model.is_prepacked else 0
        places = (
            at
            for at, each in enumerate(copies)
            if each.use not in layout.opaque
            if not each.is_packed or each.size_bytes > spike_bytes
        )
        return sorted(places, key=lambda at: copies[at].overhead / copies[at].size_bytes)


def copied_bytes(program: OnnxProgram) -> int:
    """What stays on the heap of the weights that could be hidden, and are not."""
    hidden = program.weights.opaque if program.weights else frozenset()
    kept = (each for each in _copies_of(program) if each.use not in hidden)
    return sum(
        each.size_bytes for each in kept if not (each.is_packed and program.model.is_prepacked)
    )


def _copies_of(program: OnnxProgram) -> list[_Copy]:
    """Loops keep the weights' names, and their work is easier to count without them."""
    return (program.loops.source if program.loops else program.sized).analysis(_copies)


def _copies(sized: SizedModel) -> list[_Copy]:
    graph, env = sized.model.ir.graph, sized.env
    work = sum(flops(node, env) for node in graph) or 1.0
    weights = {each: env[each].nbytes for each in mapped_weights(graph) if each in env}
    read_bytes = sum(size for each, size in weights.items() if not _is_table(each))
    has_small_inputs, copies = is_dynamic(sized.model), []

    def overhead(node: ir.Node, size_bytes: int) -> float:
        if node.op_type in _CONVOLUTIONS:
            is_grouped = node.attributes.get_int("group", 1) > 1
            return flops(node, env) / work * (_GROUPED_SLOWDOWN if is_grouped else _CONV_SLOWDOWN)
        if node.op_type not in _PRODUCTS or _has_one_row(node, env):
            return 0.0
        small = _SMALL_PRODUCT_SLOWDOWN * size_bytes / read_bytes * has_small_inputs
        return max(2 * FLOPS_PER_BYTE * size_bytes / work, small)

    for weight, size_bytes in weights.items():
        readers = defaultdict(list)
        for node, position in weight.uses() if size_bytes >= _LEAST_BYTES else ():
            if _is_copied(node, position, env[weight].rank):
                readers[node.op_type].append(node)
        for op, nodes in readers.items():
            added = sum(overhead(node, size_bytes) for node in nodes)
            copies.append(_Copy((name_of(weight), op), size_bytes, added, op in _PRODUCTS))
    return copies


def _is_copied(node: ir.Node, position: int, rank: int) -> bool:
    """Only a convolution over an image is blocked. Any other may have a scale folded into it."""
    if position == _CONVOLUTIONS.get(node.op_type):
        return rank == 4 or node.op_type == "QLinearConv" or any(map(_scales, node.successors()))
    if node.op_type in _PRODUCTS:
        return position == 1 and rank == 2
    return position == 0 and views_a_table(node)


def _scales(node: ir.Node) -> bool:
    is_fixed = any(value and value.is_initializer() for value in node.inputs)
    return node.op_type in _FOLDED_INTO_CONV and is_fixed


def _is_table(weight: ir.Value) -> bool:
    return all(each.op_type.startswith("Gather") for each in weight.consumers())


def _has_one_row(node: ir.Node, env: ShapeEnv) -> bool:
    result = env.get(node.outputs[0])
    return result is not None and math.prod(result.shape[:-1]) == 1
