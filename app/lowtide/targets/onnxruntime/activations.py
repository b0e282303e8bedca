"""The targets for `memory=activations`: what runs add to a process that has loaded the model."""

import math
from collections.abc import Mapping, Sequence

from lowtide.graph.onnx.shapes import infer_shapes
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
from lowtide.passes.weights.layout import stored_names
from lowtide.passes.widen import Widen
from lowtide.runtime.ort.profiler import Profiler
from lowtide.runtime.ort.session import SAMPLE_ALONE, Footprint, Workload, activation_bytes
from lowtide.targets.base import MANY_NODES, Goal, Metrics, Round, Target, always, best_of
from lowtide.targets.onnxruntime.allocator import loaded_bytes, mapped_load_bytes, resident_bytes
from lowtide.targets.onnxruntime.latency import LatencyModel
from lowtide.targets.onnxruntime.optimized import Graph, declare_values, read_optimized
from lowtide.targets.planned import Peak


def _pin_obstacle(program: OnnxProgram) -> str | None:
    if program.loops and len(program.schedule) > MANY_NODES:
        return "The model has loops already, and so many nodes that it would take long to try."
    return pin_obstacle(program)


ACTIVATIONS = (
    best_of(Chunk(), Release()),
    best_of(Order(is_brief=True), Recompute(is_brief=True), Pin(), unless=_pin_obstacle),
)
PLACEMENT = always(Pack(most_steps=10_000), Pool())
"""onnxruntime places its own tensors, so the arena is only for the report."""

_MOST_STREAM_SIZES = 3
_MOST_STEPS = 2
"""Two caches take turns in the arena, so later decoding steps add little."""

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

HELD_PER_LIVE_BYTE = 1.2
"""About the least that onnxruntime holds. Outputs are held once."""


class OnnxRuntime(Target[OnnxProgram]):
    """`reference` is the model as it came, and `footprint` what it held after the `workload`."""

    rounds: Sequence[Round[OnnxProgram]] = (always(Simplify(), Widen()), *ACTIVATIONS, PLACEMENT)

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
        self._steps = [_sizes_of(feeds, reference.inputs) for feeds in workload.steps[:_MOST_STEPS]]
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
        return Metrics(HELD_PER_LIVE_BYTE * forecast.inner_bytes + whole_bytes, forecast.overhead)

    def modelled_overhead(self, program: OnnxProgram) -> float:
        return with_weights(program, self._latency.modelled_overhead(program))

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
            sizes = (sized.inputs, *self._stream, *self._steps)
            envs = (infer_shapes(sized.model.ir, each, sized.traced) for each in sizes)
            self._graphs[program.code] = read_optimized(optimized, sized.model.ir, envs, stored)
        return self._graphs[program.code]


def with_weights(program: OnnxProgram, overhead: float) -> float:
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
        PLACEMENT,
    )
