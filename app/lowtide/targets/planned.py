"""The targets whose figures are planned and not measured: a schedule's peak, or an arena's size."""

from collections.abc import Sequence

from lowtide.graph.plans import Plan
from lowtide.passes.order import Order
from lowtide.passes.pack import Pack, Pool, plan_of
from lowtide.passes.program import GraphProgram, Program
from lowtide.passes.recompute import Recompute
from lowtide.targets.base import Metrics, Round, Target, always


class BufferArena(Target[Program]):
    """For a buffer list."""

    rounds = (always(Pack(), Pool()),)

    def __init__(self, pooled: Plan) -> None:
        self.baseline = Metrics(pooled.arena_bytes)

    def estimate(self, program: Program) -> Metrics:
        return Metrics(plan_of(program).arena_bytes)


class Peak(Target[GraphProgram]):
    """For a cost graph."""

    rounds: Sequence[Round[GraphProgram]] = (
        always(Order(), Recompute(), Pack(most_steps=100_000), Pool()),
    )

    def __init__(self, reference: GraphProgram) -> None:
        self._reference = reference
        self.baseline = self.estimate(reference)

    def estimate(self, program: GraphProgram) -> Metrics:
        return Metrics(program.peak_bytes, program.overhead_over(self._reference))
