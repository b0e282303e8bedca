"""The target `arena`: the smallest block that holds all of a model's activations."""

from dataclasses import replace

from lowtide.graph.plans import Plan
from lowtide.passes.chunk import Chunk
from lowtide.passes.fuse import Fuse
from lowtide.passes.in_place import InPlace
from lowtide.passes.onnx_program import ArenaProgram
from lowtide.passes.order import Order
from lowtide.passes.pack import Pack, Pool, pack, plan_of
from lowtide.passes.recompute import Recompute
from lowtide.passes.simplify import Simplify
from lowtide.solvers.effort import Effort
from lowtide.targets.base import Metrics, Target, always, best_of

_TRIAL_STEPS = 20_000


class Arena(Target[ArenaProgram]):
    """The baseline is the classic planner's: the file's order, and a pool for each shape."""

    rounds = (
        always(Simplify()),
        best_of(Chunk()),
        best_of(Fuse(), Order()),
        best_of(Recompute()),
        always(InPlace(), Pack(), Pool()),
    )

    def __init__(self, reference: ArenaProgram, *, in_place: bool, packs: bool) -> None:
        self._reference, self._in_place, self._packs = reference, in_place, packs
        self.baseline = Metrics(plan_of(reference).arena_bytes)

    def estimate(self, program: ArenaProgram) -> Metrics:
        """A program that has no offsets yet is packed briefly, as the last round would."""
        if program.offsets is not None or not self._packs:
            plan = plan_of(program)
        else:
            buffers = replace(program, in_place=self._in_place).buffers
            effort = Effort(iterations=_TRIAL_STEPS)
            packed = pack(buffers, alignment=program.alignment, budget_bytes=None, effort=effort)
            plan = Plan((), buffers, packed.offsets)
        return Metrics(plan.arena_bytes, program.overhead_over(self._reference))
