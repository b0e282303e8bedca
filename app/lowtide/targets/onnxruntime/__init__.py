"""The target `onnxruntime`: the memory that stock onnxruntime holds while it runs a model.

No candidate is run whole. `allocator` predicts its memory from the `optimized` graph, and `latency`
its time from one trip of each kind of loop.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from lowtide.graph.onnx.files import weight_bytes
from lowtide.graph.onnx.sizes import Sizes
from lowtide.graph.onnx.tensor_info import Feeds, TensorInfo
from lowtide.passes.base import Forecast
from lowtide.passes.chunk import Chunk
from lowtide.passes.onnx_program import OnnxProgram, SizedModel
from lowtide.passes.order import Order
from lowtide.passes.pack import Pack, Pool
from lowtide.passes.pin import Pin, pin_obstacle
from lowtide.passes.program import GraphProgram
from lowtide.passes.recompute import Recompute
from lowtide.passes.release import Release
from lowtide.passes.simplify import Simplify
from lowtide.passes.weights.external import External, Prepack
from lowtide.passes.weights.layout import stored_names
from lowtide.passes.weights.opaque import Opaque, copied_bytes
from lowtide.passes.weights.tie import Tie
from lowtide.passes.widen import Widen
from lowtide.runtime.ort.profiler import Profiler
from lowtide.runtime.ort.session import SAMPLE_ALONE, Footprint, Workload, activation_bytes
from lowtide.targets.base import Goal, Metrics, Round, Target, always, best_of
from lowtide.targets.onnxruntime.allocator import loaded_bytes, mapped_load_bytes, resident_bytes
from lowtide.targets.onnxruntime.latency import LatencyModel
from lowtide.targets.onnxruntime.optimized import Graph, declare_values, read_optimized
from lowtide.targets.planned import Peak

_ACTIVATIONS = (
    best_of(Chunk(), Release()),
    best_of(Order(is_brief=True), Recompute(is_brief=True), Pin(), unless=pin_obstacle),
)
_PLACEMENT = always(Pack(most_steps=10_000), Pool())
"""onnxruntime places its own tensors, so the arena is only for the report."""

_MOST_STREAM_SIZES = 3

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
    """`reference` is the model as it came, and `footprint` what it held after the `workload`."""

    rounds: Sequence[Round[OnnxProgram]] = (always(Simplify(), Widen()), *_ACTIVATIONS, _PLACEMENT)

    def __init__(
        self,
        reference: SizedModel,
        footprint: Footprint,
        profiler: Profiler,
        latency: LatencyModel,
        workload: Workload = SAMPLE_ALONE,
    ) -> None:
        self._reference, self._footprint = OnnxProgram(sized=reference), footprint
        self._profiler, self._latency = profiler, latency
        self._stream = _typical_sizes(workload.stream, reference.inputs)
        self._steps = [_sizes_of(feeds, reference.inputs) for feeds in workload.steps]
        self._headroom_bytes = workload.headroom_bytes
        self._input_bytes = sum(info.nbytes for info in reference.inputs.values())
        self._graphs: dict[object, list[Graph]] = {}
        self.baseline = self.measured(footprint)

    def measured(self, footprint: Footprint) -> Metrics:
        memory_bytes = activation_bytes(footprint, self._footprint)
        return Metrics(memory_bytes, process_bytes=footprint.private_bytes)

    def estimate(self, program: OnnxProgram) -> Metrics:
        return Metrics(
            self._memory_bytes(program),
            self.modelled_overhead(program),
            self.small_overhead(program),
        )

    def mapped_bytes(self, program: OnnxProgram, *, is_prepacked: bool) -> int:
        """The process's private peak, if the program's weights are mapped."""
        graph, *stream = self._optimized(program)
        held_bytes, load_bytes = mapped_load_bytes(graph, is_prepacked=is_prepacked)
        return max(load_bytes, held_bytes + self._run_bytes(graph, stream) + self._input_bytes)

    def screen(self, program: OnnxProgram, forecast: Forecast) -> Metrics:
        """Behind a size guard, one path reads a weight packed and the loops as it is."""
        whole_bytes = max(forecast.peak_bytes - forecast.inner_bytes, 0)
        whole_bytes += forecast.guarded_weight_bytes
        return Metrics(_HELD_PER_LIVE_BYTE * forecast.inner_bytes + whole_bytes, forecast.overhead)

    def modelled_overhead(self, program: OnnxProgram) -> float:
        return _with_weights(program, self._latency.modelled_overhead(program))

    def small_overhead(self, program: OnnxProgram) -> float:
        return program.loops.small_overhead if program.loops else 0.0

    def overhead(self, program: OnnxProgram, limit: float) -> float:
        """The cost model decides, so that noise can't. Timing can only veto, and must insist."""
        modelled, least = self.modelled_overhead(program), math.inf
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

    def _memory_bytes(self, program: OnnxProgram) -> int:
        graph, *stream = self._optimized(program)
        grown_bytes = loaded_bytes(graph) - loaded_bytes(self._optimized(self._reference)[0])
        input_bytes = self._input_bytes if stream else 0
        return self._run_bytes(graph, stream) + max(grown_bytes, 0) + input_bytes

    def _run_bytes(self, graph: Graph, stream: Sequence[Graph]) -> int:
        others, steps = stream[: len(self._stream)], stream[len(self._stream) :]
        run_bytes = resident_bytes(graph, others, steps)
        return run_bytes + self._headroom_bytes(run_bytes)

    def _optimized(self, program: OnnxProgram) -> list[Graph]:
        """At the sample's sizes, and then at the stream's and the decoding steps'."""
        if program.code not in self._graphs:
            sized, stored = program.sized, stored_names(program.shipped.ir)
            optimized = self._profiler.optimized(program.shipped, declare_values)
            self._graphs[program.code] = [
                read_optimized(optimized, sized.model.ir, inputs, sized.traced, stored)
                for inputs in (sized.inputs, *self._stream, *self._steps)
            ]
        return self._graphs[program.code]


def _unless_weights_lead(program: OnnxProgram) -> str | None:
    is_first = copied_bytes(program) > _HELD_PER_LIVE_BYTE * program.peak_bytes
    return None if is_first else "It saved no memory within the overhead allowed."


class WholeProcess(OnnxRuntime):
    """For `memory=process`. The larger of weights and activations gets the overhead first."""

    rounds = (
        always(Simplify(), Widen(), Tie(), External(), Prepack(), Opaque(only_if_free=True)),
        best_of(Opaque(), unless=_unless_weights_lead),
        *_ACTIVATIONS,
        best_of(Opaque()),
        _PLACEMENT,
    )

    def measured(self, footprint: Footprint) -> Metrics:
        return Metrics(footprint.private_bytes)

    def screen(self, program: OnnxProgram, forecast: Forecast) -> Metrics:
        metrics, (graph, *_) = super().screen(program, forecast), self._optimized(program)
        held_bytes, _ = mapped_load_bytes(graph, is_prepacked=program.model.is_prepacked)
        held_bytes -= forecast.guarded_weight_bytes  # Both paths read the mapped file.
        held_bytes = held_bytes if program.weights else self._footprint.loaded_bytes
        return replace(
            metrics,
            memory_bytes=metrics.memory_bytes + held_bytes + self._input_bytes,
            overhead=_with_weights(program, metrics.overhead),
        )

    def _memory_bytes(self, program: OnnxProgram) -> int:
        if program.weights:
            return self.mapped_bytes(program, is_prepacked=program.model.is_prepacked)
        before = self._footprint
        saved_bytes = before.run_bytes - super()._memory_bytes(program)
        return max(before.private_load_bytes, before.private_run_bytes - saved_bytes)


def _with_weights(program: OnnxProgram, overhead: float) -> float:
    return overhead + program.weights.overhead if program.weights else overhead


def _sizes_of(feeds: Feeds, inputs: Mapping[str, TensorInfo]) -> Sizes:
    return {
        name: TensorInfo(info.dtype, feeds[name].shape if name in feeds else info.shape)
        for name, info in inputs.items()
    }


def _typical_sizes(stream: Sequence[Feeds], inputs: Mapping[str, TensorInfo]) -> list[Sizes]:
    """A few of the stream's sizes, in its order. Each costs an estimate as much as the sample's.

    The largest add the regions that count. The first input tells, as a cache would mislead.
    """
    sizes = (_sizes_of(feeds, inputs) for feeds in stream)
    by_shapes = {tuple(info.shape for info in each.values()): each for each in sizes}
    largest = sorted(by_shapes, key=lambda shapes: math.prod(shapes[0]))[-_MOST_STREAM_SIZES:]
    return [each for shapes, each in by_shapes.items() if shapes in largest]


class Unmeasured(Peak):
    """For a model that can't be run here. Only a measurement could justify release or pin."""

    rounds: Sequence[Round[GraphProgram]] = (
        always(Simplify()),
        best_of(Chunk()),
        always(Order(is_brief=True)),
        _PLACEMENT,
    )


class UnmeasuredProcess(Unmeasured):
    """Without a session to pack them, the matrices count as copied."""

    rounds = (
        always(Simplify(), Tie(), External(), Opaque(only_if_free=True)),
        *Unmeasured.rounds[1:],
    )

    def estimate(self, program: GraphProgram) -> Metrics:
        assert isinstance(program, OnnxProgram)
        held_bytes = copied_bytes(program) if program.weights else weight_bytes(program.model)
        metrics = super().estimate(program)
        return replace(metrics, memory_bytes=metrics.memory_bytes + held_bytes)
