"""The targets for `memory=process`: the peak of private memory, with weights and loading."""

from dataclasses import replace

from lowtide.graph.onnx.files import weight_bytes
from lowtide.passes.base import Forecast
from lowtide.passes.onnx_program import OnnxProgram
from lowtide.passes.program import GraphProgram
from lowtide.passes.simplify import Simplify
from lowtide.passes.weights.external import External, Prepack
from lowtide.passes.weights.opaque import Opaque, copied_bytes
from lowtide.passes.weights.tie import Tie
from lowtide.passes.widen import Widen
from lowtide.runtime.ort.session import Footprint
from lowtide.targets.base import Metrics, always, best_of
from lowtide.targets.onnxruntime.activations import (
    ACTIVATIONS,
    HELD_PER_LIVE_BYTE,
    PLACEMENT,
    OnnxRuntime,
    Unmeasured,
    with_weights,
)
from lowtide.targets.onnxruntime.allocator import mapped_load_bytes


def _unless_weights_lead(program: OnnxProgram) -> str | None:
    is_first = copied_bytes(program) > HELD_PER_LIVE_BYTE * program.peak_bytes
    return None if is_first else "It saved no memory within the overhead allowed."


class WholeProcess(OnnxRuntime):
    """For `memory=process`. The larger of weights and activations gets the overhead first."""

    rounds = (
        always(Simplify(), Widen(), Tie(), External(), Prepack(), Opaque(only_if_free=True)),
        best_of(Opaque(), unless=_unless_weights_lead),
        *ACTIVATIONS,
        best_of(Opaque()),
        PLACEMENT,
    )

    def measured(self, footprint: Footprint) -> Metrics:
        return Metrics(footprint.private_bytes, process_bytes=footprint.private_bytes)

    def screen(self, program: OnnxProgram, forecast: Forecast) -> Metrics:
        metrics, (graph, *_) = super().screen(program, forecast), self._optimized(program)
        held_bytes, _ = mapped_load_bytes(graph, is_prepacked=program.model.is_prepacked)
        held_bytes -= forecast.guarded_weight_bytes  # Both paths read the mapped file.
        held_bytes = held_bytes if program.weights else self._footprint.loaded_bytes
        return replace(
            metrics,
            memory_bytes=metrics.memory_bytes + held_bytes + self._input_bytes,
            overhead=with_weights(program, metrics.overhead),
        )

    def _memory_bytes(self, program: OnnxProgram) -> int:
        if program.weights:
            return self.mapped_bytes(program, is_prepacked=program.model.is_prepacked)
        before = self._footprint
        saved_bytes = before.run_bytes - super()._memory_bytes(program)
        return max(before.private_load_bytes, before.private_run_bytes - saved_bytes)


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
