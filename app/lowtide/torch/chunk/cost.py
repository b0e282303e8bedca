"""What a stage costs as a loop, at any step: the memory of a trip, and the time of them all."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from torch import Tensor, fx

from lowtide.solvers.tiling import balanced_step, longest_step, shortest_step
from lowtide.torch.chunk.cuts import Cut, Uncut, evaluated
from lowtide.torch.chunk.scope import Value
from lowtide.torch.chunk.stages import Stage
from lowtide.torch.costs import device_of, distinct_bytes
from lowtide.torch.decompositions import accumulator_type
from lowtide.torch.operators import concrete, traced
from lowtide.torch.scratch import scratch_bytes

_MOST_SLOWDOWN = 2
"""Steps stop shrinking where a loop would take this many times as long as its operators whole."""

ACCUMULATING = {"mm": "addmm_", "bmm": "baddbmm_"}
"""Kernels that add their result to a sum, and so need no room for it."""


def accumulates(stage: Stage, node: fx.Node) -> bool:
    call = stage.region.call(node)
    is_sum = call.name in ACCUMULATING and stage.region.placement((node, 0)) is Uncut.PARTIAL
    return is_sum and accumulator_type(traced(node).dtype) == call.first.dtype


def is_fused(stage: Stage, node: fx.Node) -> bool:
    return node in stage.region.scope.fusion.fused and (node, 0) not in stage.outputs


def has_gaps(tensor: Tensor, cut: Cut) -> bool:
    """Whether a piece is no single run of memory."""
    axes = zip(map(concrete, tensor.shape), map(concrete, tensor.stride()), strict=True)
    longest = max((stride for size, stride in axes if size > 1), default=0)
    own = concrete(tensor.stride(cut.axis))
    return own > 0 and (cut.outer != 1 or own < longest)


@dataclass(frozen=True)
class LoopCost:
    stage: Stage

    @cached_property
    def rows(self) -> int:
        hints = self.stage.region.scope.hints
        return max(evaluated(window.rows, hints) for window in self.stage.windows)

    def step_within(self, chunk_bytes: int) -> int:
        steps = range(1, self.rows + 1)
        most_seconds = _MOST_SLOWDOWN * self.seconds(self.rows)
        shortest = shortest_step(steps, lambda step: self.seconds(step) <= most_seconds)
        longest = longest_step(steps, lambda step: self.trip_bytes(step) > chunk_bytes)
        return balanced_step(self.rows, max(shortest, longest), seeks_divisor=True)

    def trips(self, step: int) -> int:
        return -(-self.rows // step)

    def trip_bytes(self, step: int) -> int:
        """The peak of a trip, above the loop's operands and results."""
        return max(divided * step // self.rows + fixed for divided, fixed in self._live_bytes)

    def seconds(self, step: int) -> float:
        once, each_trip = self._seconds
        return once + (self.trips(step) - 1) * each_trip

    @cached_property
    def _seconds(self) -> tuple[float, float]:
        """The time of one trip over all rows, and what each further trip adds."""
        stage, region = self.stage, self.stage.region
        device = device_of(stage.nodes[-1])
        gathered = sum(region.scope.size_bytes(it) for it in stage.outputs if self._is_cut(it))
        once = sum(map(region.scope.seconds, stage.nodes))
        once += device.time(0, 2 * (gathered + self._copied_bytes))
        reread = sum(distinct_bytes(traced(operand)) for operand, cut in stage.borders if not cut)
        summed = sum(
            region.scope.size_bytes(value) * (2 if accumulates(stage, value[0]) else 4)
            for value in stage.outputs
            if not self._is_cut(value)
        )
        calls = len(stage.nodes) + len(stage.borders) + len(stage.outputs)
        return once, calls * device.dispatch_time + device.time(0, reread + summed)

    @cached_property
    def _copied_bytes(self) -> int:
        tensors = ((traced(operand), cut) for operand, cut in self.stage.borders)
        return sum(
            distinct_bytes(tensor) for tensor, cut in tensors if cut and has_gaps(tensor, cut)
        )

    @cached_property
    def _live_bytes(self) -> set[tuple[int, int]]:
        """At each operator, the whole size of what is live in pieces, and what no step divides."""
        steps = len(self.stage.nodes)
        divided, fixed = [0] * (steps + 1), [0] * (steps + 1)
        divided[0] = self._copied_bytes
        for first, last, size, is_cut in self._buffers():
            changes = divided if is_cut else fixed
            changes[first] += size
            changes[last + 1] -= size
        return set(zip(accumulate(divided), accumulate(fixed), strict=True))

    def _buffers(self) -> Iterator[tuple[int, int, int, bool]]:
        stage, scope = self.stage, self.stage.region.scope
        borders = set(stage.borders)
        last_use: dict[Value, int] = {}
        for at, node in reversed(list(enumerate(stage.nodes))):
            read_at = last_use.get((node, 0), at) if is_fused(stage, node) else at
            for value in (
                scope.base(it[0]) for it in stage.region.reads(node) if it not in borders
            ):
                last_use[value] = max(read_at, last_use.get(value, 0))
        last_use |= {it: len(stage.nodes) - 1 for it in stage.outputs if self._is_cut(it)}
        for at, node in enumerate(stage.nodes):
            if node not in scope.fusion.fused and node not in scope.fusion.kernels:
                yield at, at, scratch_bytes(node), True
            has_values = not (accumulates(stage, node) or is_fused(stage, node))
            for value in scope.values_of(node) if has_values else ():
                yield at, last_use.get(value, at), scope.size_bytes(value), self._is_cut(value)

    def _is_cut(self, value: Value) -> bool:
        return self.stage.region.cut(value) is not None
