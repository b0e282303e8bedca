"""The target `onnxruntime`: the memory that stock onnxruntime holds while it runs a model.

No candidate is run whole. `allocator` predicts its memory from the `optimized` graph, and `latency`
its time from one trip of each kind of loop.
"""

import math
from functools import cache

from lowtide.passes.base import Forecast
from lowtide.passes.chunk import Chunk
from lowtide.passes.onnx_program import OnnxProgram, SizedModel
from lowtide.passes.order import Order
from lowtide.passes.pack import Pack, Pool
from lowtide.passes.pin import Pin, pin_obstacle
from lowtide.passes.recompute import Recompute
from lowtide.passes.release import Release
from lowtide.passes.simplify import Simplify
from lowtide.runtime.ort.profiler import Profiler
from lowtide.targets.base import Goal, Metrics, Target, always, best_of
from lowtide.targets.onnxruntime.allocator import loaded_bytes, resident_bytes
from lowtide.targets.onnxruntime.latency import LatencyModel, Wrap
from lowtide.targets.onnxruntime.optimized import Graph, declare_values, read_optimized
from lowtide.targets.planned import Peak

_PLACEMENT = always(Pack(most_steps=10_000), Pool())
"""onnxruntime places its own tensors, so the arena is only for the report."""

_BUDGET_MARGIN = 0.1
_OVERHEAD_MARGIN = 0.02
"""Of the rewritten model's latency."""

_TIMING_ERROR = 0.1
"""Of the reference's latency."""
_EXCERPT_ERROR = 0.5
"""Of the time that loops add. A trip that runs alone also pays for starting the loop."""
_TIMINGS = 2

_MEMORY_NOISE = 0.03
_MEMORY_NOISE_BYTES = 1 << 19

_HELD_PER_LIVE_BYTE = 1.2
"""About the least that onnxruntime holds. Outputs are held once."""


class OnnxRuntime(Target[OnnxProgram]):
    """`reference` is the model as it came, and `measured_bytes` what it was seen to hold."""

    rounds = (
        always(Simplify()),
        best_of(Chunk(), Release()),
        best_of(Order(is_brief=True), Recompute(is_brief=True), Pin(), unless=pin_obstacle),
        _PLACEMENT,
    )

    def __init__(
        self, reference: SizedModel, measured_bytes: int, profiler: Profiler, latency: LatencyModel
    ) -> None:
        self.baseline = Metrics(measured_bytes)
        self._reference, self._profiler, self._latency = reference, profiler, latency
        self._optimized = cache(self._read_optimized)

    def estimate(self, program: OnnxProgram) -> Metrics:
        graph = self._optimized(program.sized, program.wrap)
        grown_bytes = loaded_bytes(graph) - loaded_bytes(self._optimized(self._reference, None))
        return Metrics(
            resident_bytes(graph) + max(grown_bytes, 0),
            self._latency.modelled_overhead(program),
            self.small_overhead(program),
        )

    def screen(self, program: OnnxProgram, forecast: Forecast) -> Metrics:
        """Behind a size guard, one path reads a weight packed and the loops as it is."""
        whole_bytes = max(forecast.peak_bytes - forecast.inner_bytes, 0)
        whole_bytes += forecast.guarded_weight_bytes
        return Metrics(_HELD_PER_LIVE_BYTE * forecast.inner_bytes + whole_bytes, forecast.overhead)

    def modelled_overhead(self, program: OnnxProgram) -> float:
        return self._latency.modelled_overhead(program)

    def small_overhead(self, program: OnnxProgram) -> float:
        return program.loops.small_overhead if program.loops else 0.0

    def overhead(self, program: OnnxProgram, limit: float) -> float:
        """The cost model decides, so that noise can't. Timing can only veto, and must insist."""
        modelled, least = self._latency.modelled_overhead(program), math.inf
        for attempt in range(_TIMINGS if modelled <= limit else 0):
            timed = self._latency.timed_overhead(program, afresh=attempt > 0)
            if (least := min(least, (timed - _TIMING_ERROR) / (1 + _EXCERPT_ERROR))) <= limit:
                return modelled
        return modelled if math.isinf(least) else least

    def aim(self, goal: Goal) -> Goal:
        """A reference that was measured within the budget needs no margin, and no rewrite."""
        budget_bytes, limit = goal.budget_bytes, goal.max_overhead
        if budget_bytes is not None:
            is_met = goal.fits(self.baseline)
            budget_bytes = math.inf if is_met else budget_bytes / (1 + _BUDGET_MARGIN)
        return Goal(budget_bytes, max((1 + limit) * (1 - _OVERHEAD_MARGIN) - 1, limit / 2))

    def noise_bytes(self, memory_bytes: float) -> float:
        return max(_MEMORY_NOISE * memory_bytes, _MEMORY_NOISE_BYTES)

    def _read_optimized(self, sized: SizedModel, wrap: Wrap | None) -> Graph:
        shipped = wrap(sized.model) if wrap else sized.model
        optimized = self._profiler.optimized(shipped, declare_values)
        return read_optimized(optimized, sized.model.ir, sized.inputs, sized.traced)


class Unmeasured(Peak):
    """For a model that can't be run here. Only a measurement could justify release or pin."""

    rounds = (always(Simplify()), best_of(Chunk()), always(Order(is_brief=True)), _PLACEMENT)
