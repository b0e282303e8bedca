"""Fuses elementwise nodes into kernels, and recomputes values between kernels.

`fusion` inlines the model and makes a `kernel_graph`, `recompute` lowers its peak, and `codegen`
makes a model of the result.

Postcondition: the same interface and function. Only elementwise nodes and gathers are repeated.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from lowtide.contract.quantities import format_bytes
from lowtide.contract.wording import counted
from lowtide.graph.lifetimes import listed
from lowtide.graph.onnx.conversion import NotConvertible, opset_of
from lowtide.passes.base import Applied, Constraints, Inapplicable, Pass, Proposal
from lowtide.passes.fuse.codegen import LEAST_OPSET, write_model
from lowtide.passes.fuse.fusion import FlatModel, flatten, fuse
from lowtide.passes.fuse.kernel_graph import KernelGraph
from lowtide.passes.fuse.recompute import Cloner, EdgePlace, Limits, recompute_edges, repeat_rounds
from lowtide.passes.onnx_program import ArenaProgram, SizedModel
from lowtide.passes.order import best_order, warm_up_ordering
from lowtide.passes.program import Positions, positions_of, schedule_at

_TIME_SHARE = 0.3
_MOST_INPUTS = (16, 2)
"""With two large inputs, a kernel needs no more at once than a binary operator does."""


@dataclass(frozen=True)
class Fusion:
    most_inputs: int
    order: Positions
    rounds: tuple[tuple[EdgePlace, ...], ...] = ()
    """The edges to recompute. Each round's places are in the graph that the last one left."""


class Fuse(Pass[ArenaProgram, Fusion]):
    name = "fuse"
    parameters = Fusion

    def warm_up(self, program: ArenaProgram) -> None:
        warm_up_ordering()

    def propose(
        self, program: ArenaProgram, constraints: Constraints
    ) -> Iterator[Proposal[Fusion]]:
        """The kernels are ordered first, so that nothing is recomputed to mend a bad order."""
        flat, options = program.sized.analysis(_flattened), constraints.options

        def ordered(most_inputs: int) -> tuple[KernelGraph, Fusion]:
            fused = fuse(flat, most_inputs=most_inputs)
            order = (best_order if "order" in constraints.enabled else listed)(fused.graph)
            return fused.ordered(order), Fusion(most_inputs, positions_of(fused.graph, order))

        start, fusion = min(map(ordered, _MOST_INPUTS), key=lambda each: each[0].peak_bytes)
        limits = Limits(
            {"long_term": options.lifetime_threshold, "short_term": options.local_peak_threshold},
            constraints.budget_bytes,
            most_cost=(1 + constraints.max_overhead) * max(program.cost, 1.0),
            deadline=constraints.effort.share(_TIME_SHARE).deadline,
        )
        found = recompute_edges(start, Cloner(flat), limits)
        if not (found.edges or _fused_sizes(start) or program.model.ir.functions):
            raise Inapplicable("It found no chain to join and no edge to recompute.")
        yield Proposal(replace(fusion, rounds=found.rounds))

    def apply(self, program: ArenaProgram, parameters: Fusion) -> Applied[ArenaProgram]:
        flat = program.sized.analysis(_flattened)
        start, cloner = fuse(flat, most_inputs=parameters.most_inputs), Cloner(flat)
        start = start.ordered(schedule_at(start.graph, parameters.order))
        found, sizes = repeat_rounds(start, cloner, parameters.rounds), _fused_sizes(start)
        fused = program.rewritten(write_model(flat, found.fused, cloner.orderable))
        recomputed = (
            f"Recomputing {counted(len(found.edges), 'edge')} between kernels lowers it to "
            f"{format_bytes(found.fused.peak_bytes)}."
            if found.edges
            else "No edge between kernels was worth recomputing."
        )
        return Applied(
            replace(fused, recomputed_edges=found.edges),
            f"Joined {counted(sum(sizes), 'node')} into {counted(len(sizes), 'kernel')}, "
            f"for a planned peak of {format_bytes(start.peak_bytes)}. {recomputed}",
        )


def _flattened(sized: SizedModel) -> FlatModel:
    if opset_of(sized.model) < LEAST_OPSET:
        raise Inapplicable(f"It needs opset {LEAST_OPSET} or later.")
    try:
        return flatten(sized.model, sized.env_of)
    except NotConvertible as error:
        raise Inapplicable(str(error)) from None


def _fused_sizes(fused: KernelGraph) -> list[int]:
    return [len(kernel.ops) for kernel in fused.kernels if len(kernel.ops) > 1]
