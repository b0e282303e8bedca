"""The fuse stage: joins elementwise nodes into kernels, and recomputes values between kernels."""

from dataclasses import dataclass, replace

from lowtide.contract.quantities import format_bytes
from lowtide.contract.results import RecomputedEdge
from lowtide.contract.wording import counted
from lowtide.graph.lifetimes import listed
from lowtide.graph.onnx.conversion import NotConvertible, opset_of
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.shapes import infer_shapes
from lowtide.passes.decisions import Fusion, positions_of, schedule_at
from lowtide.passes.fuse.codegen import LEAST_OPSET, write_model
from lowtide.passes.fuse.flat import FlatModel, flatten
from lowtide.passes.fuse.fusion import fuse
from lowtide.passes.fuse.kernel_graph import KernelGraph
from lowtide.passes.fuse.recompute import (
    Cloner,
    Limits,
    Recomputation,
    recompute_edges,
    repeat_rounds,
)
from lowtide.passes.order import best_order
from lowtide.passes.warm import warm_up_ordering
from lowtide.pipeline.context import Context
from lowtide.pipeline.onnx.choice import Baseline
from lowtide.pipeline.onnx.goal import Goal
from lowtide.pipeline.onnx.subject import Subject
from lowtide.solvers.deadline import Deadline

_SEARCH_SHARE = 0.3
# With two large inputs, a kernel needs no more at once than a binary operator does.
_MOST_INPUTS = (16, 2)


@dataclass(frozen=True)
class Fused:
    model: OnnxModel
    edges: tuple[RecomputedEdge, ...]


def fuse_kernels(
    context: Context, subject: Subject, baseline: Baseline, goal: Goal, model: OnnxModel
) -> Fused | None:
    """None, with the pass disabled for a reason, if there is nothing for it to do."""
    if opset_of(model) < LEAST_OPSET:
        context.passes.disable("fuse", f"It needs opset {LEAST_OPSET} or later.")
    if not context.passes.wants("fuse"):
        return None
    try:
        flat = flatten(model, lambda each: infer_shapes(each.ir, subject.inputs, subject.traced))
    except NotConvertible as error:
        context.passes.disable("fuse", str(error))
        return None
    with context.stage("fuse") as stage:
        cloner = Cloner(flat)
        if recalled := context.recalled and context.recalled.fuse:
            start = _fused_as(flat, recalled)
            rewrite = repeat_rounds(start, cloner, recalled.rounds)
        else:
            warm_up_ordering()
            with context.clock.search(_SEARCH_SHARE) as deadline:
                start, fusion = _best_fusion(context, flat)
                rewrite = recompute_edges(start, cloner, _limits(context, baseline, goal, deadline))
            context.decide(fuse=replace(fusion, rounds=rewrite.rounds))
        stage.summary = _summary(start, rewrite)
        if not (rewrite.edges or _fused_sizes(start) or model.ir.functions):
            context.passes.disable("fuse", "It found no chain to join and no edge to recompute.")
            return None
        context.passes.apply("fuse")
        fused = write_model(flat, rewrite.fused, cloner.orderable)
        stage.leaves(fused, rewrite.fused.peak_bytes)
    return Fused(fused, rewrite.edges)


def _best_fusion(context: Context, flat: FlatModel) -> tuple[KernelGraph, Fusion]:
    """Ordered first, so that nothing is recomputed to mend what a better order would."""

    def ordered(most_inputs: int) -> tuple[KernelGraph, Fusion]:
        program = fuse(flat, most_inputs=most_inputs)
        order = (best_order if context.passes.wants("order") else listed)(program.graph)
        return program.ordered(order), Fusion(most_inputs, positions_of(program.graph, order))

    return min(map(ordered, _MOST_INPUTS), key=lambda each: each[0].peak_bytes)


def _fused_as(flat: FlatModel, fusion: Fusion) -> KernelGraph:
    program = fuse(flat, most_inputs=fusion.most_inputs)
    return program.ordered(schedule_at(program.graph, fusion.order))


def _limits(context: Context, baseline: Baseline, goal: Goal, deadline: Deadline) -> Limits:
    options = context.options
    reference_cost = max(sum(node.cost for node in baseline.graph.nodes), 1.0)
    return Limits(
        {"long_term": options.lifetime_threshold, "short_term": options.local_peak_threshold},
        goal.budget_bytes,
        most_cost=(1 + goal.max_overhead) * reference_cost,
        deadline=deadline,
    )


def _fused_sizes(program: KernelGraph) -> list[int]:
    return [len(kernel.ops) for kernel in program.kernels if len(kernel.ops) > 1]


def _summary(start: KernelGraph, rewrite: Recomputation) -> str:
    sizes = _fused_sizes(start)
    joined = (
        f"Joined {counted(sum(sizes), 'node')} into {counted(len(sizes), 'kernel')}, "
        f"for a planned peak of {format_bytes(start.peak_bytes)}."
    )
    if not rewrite.edges:
        return f"{joined} No edge between kernels was worth recomputing."
    return (
        f"{joined} Recomputing {counted(len(rewrite.edges), 'edge')} between kernels "
        f"lowers it to {format_bytes(rewrite.fused.peak_bytes)}."
    )
