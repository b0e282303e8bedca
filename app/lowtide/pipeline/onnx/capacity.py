"""Whether a model can be run here, told from its plan before anything is run."""

import math

from lowtide.contract.errors import BadInput
from lowtide.contract.quantities import format_bytes
from lowtide.graph.buffers import peak_bytes
from lowtide.graph.lifetimes import buffers_of, listed
from lowtide.graph.onnx.files import OnnxModel, weight_bytes
from lowtide.graph.onnx.lower import lower
from lowtide.graph.onnx.structure import real_inputs
from lowtide.graph.onnx.tensor_info import ShapeEnv
from lowtide.runtime.ort.failures import RunFailed, TooLarge
from lowtide.runtime.ort.room import JOB_MEMORY, room_bytes

RUNTIME_FACTOR = 3.0
"""onnxruntime takes 2.2 to 4 times the planned peak. A run that takes more is stopped."""

_WEIGHT_COPIES = 2
"""The reference stays loaded while a rewrite runs."""

_PROCESS_BYTES = 200 << 20
_WORK_PER_SECOND = 5e10
"""Of one core, in the cost model's flops."""

_MOST_MEASURED_SECONDS = 45.0
"""For one run. Measuring takes about twenty."""

_MARGIN = 4
"""A run may take this many times the estimate before the model is to blame."""

_MOST_CHECKED_SECONDS = 1.5
_MOST_CHECKED_BYTES = 512 << 20


def too_large_to_measure(model: OnnxModel, env: ShapeEnv, threads: int) -> TooLarge | None:
    planned_bytes, seconds = _demand(model, env)
    if (needed := _needed_bytes(model, env, planned_bytes)) > (room := room_bytes()):
        return TooLarge(
            f"It would need about {format_bytes(needed)}, and {format_bytes(room)} is available."
        )
    if seconds / threads > _MOST_MEASURED_SECONDS:
        return TooLarge(f"One run would take about {seconds / threads:,.0f} s.")
    return None


def refuse_runaway(model: OnnxModel, env: ShapeEnv, failure: RunFailed) -> None:
    """A run that was stopped far beyond what its shapes call for can't be planned without one."""
    if not isinstance(failure, TooLarge):
        return
    planned_bytes, seconds = _demand(model, env)
    has_room = _needed_bytes(model, env, _MARGIN * planned_bytes) <= room_bytes()
    if has_room and _MARGIN * seconds <= _MOST_MEASURED_SECONDS:
        raise BadInput(
            f"{failure} The model's shapes call for only {format_bytes(planned_bytes)}, so it has "
            "a loop that does not end or a tensor that grows with the data. Check its loops, give "
            f"smaller inputs, or allow it more memory with {JOB_MEMORY}."
        )


def is_quick_to_check(model: OnnxModel, env: ShapeEnv) -> bool:
    planned_bytes, seconds = _demand(model, env)
    weights_seconds = 100 * weight_bytes(model) / _WORK_PER_SECOND  # No smaller shape saves these.
    return (
        seconds <= _MOST_CHECKED_SECONDS + weights_seconds
        and planned_bytes <= _MOST_CHECKED_BYTES
        and _needed_bytes(model, env, 2 * planned_bytes) <= room_bytes()
    )


def _demand(model: OnnxModel, env: ShapeEnv) -> tuple[int, float]:
    graph = lower(model, env)
    work = math.fsum(node.cost for node in graph.nodes)
    return peak_bytes(buffers_of(graph, listed(graph))), work / _WORK_PER_SECOND


def _needed_bytes(model: OnnxModel, env: ShapeEnv, planned_bytes: int) -> int:
    fed_bytes = sum(env[value].nbytes for value in real_inputs(model.ir) if value in env)
    held_bytes = _WEIGHT_COPIES * weight_bytes(model) + _PROCESS_BYTES
    return int(RUNTIME_FACTOR * (planned_bytes + fed_bytes)) + held_bytes
