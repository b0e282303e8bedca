"""Whether a model can be run here, told from its plan before anything is run."""

import math

from lowtide.contract.errors import BadInput
from lowtide.contract.quantities import format_bytes
from lowtide.graph.onnx.costs import FLOPS_PER_SECOND
from lowtide.graph.onnx.files import weight_bytes
from lowtide.passes.onnx_program import SizedModel
from lowtide.runtime.ort.failures import RunFailed, TooLarge
from lowtide.runtime.ort.room import JOB_MEMORY, room_bytes

RUNTIME_FACTOR = 3.0
"""onnxruntime takes 2.2 to 4 times the planned peak. A run that takes more is stopped."""

_WEIGHT_COPIES = 2
"""The reference stays loaded while a rewrite runs."""

_PROCESS_BYTES = 200 << 20

_MOST_MEASURED_SECONDS = 45.0
"""For one run. Measuring takes about twenty."""

_MARGIN = 4
"""A run may take this many times the estimate before the model is to blame."""

_MOST_CHECKED_SECONDS = 1.5
_MOST_CHECKED_BYTES = 512 << 20


def too_large_to_measure(sized: SizedModel, threads: int) -> TooLarge | None:
    planned_bytes, seconds = sized.peak_bytes, _seconds(sized)
    if (needed := _needed_bytes(sized, planned_bytes)) > (room := room_bytes()):
        return TooLarge(
            f"It would need about {format_bytes(needed)}, and {format_bytes(room)} is available."
        )
    if seconds / threads > _MOST_MEASURED_SECONDS:
        return TooLarge(f"One run would take about {seconds / threads:,.0f} s.")
    return None


def refuse_runaway(sized: SizedModel, failure: RunFailed) -> None:
    """A run that was stopped far beyond what its shapes call for can't be planned without one."""
    if not isinstance(failure, TooLarge):
        return
    planned_bytes, seconds = sized.peak_bytes, _seconds(sized)
    has_room = _needed_bytes(sized, _MARGIN * planned_bytes) <= room_bytes()
    if has_room and _MARGIN * seconds <= _MOST_MEASURED_SECONDS:
        raise BadInput(
            f"{failure} The model's shapes call for only {format_bytes(planned_bytes)}, so it has "
            "a loop that does not end or a tensor that grows with the data. Check its loops, give "
            f"smaller inputs, or allow it more memory with {JOB_MEMORY}."
        )


def is_quick_to_check(sized: SizedModel) -> bool:
    """No smaller shape saves the time to read the weights, so that comes on top."""
    planned_bytes, seconds = sized.peak_bytes, _seconds(sized)
    weights_seconds = 100 * weight_bytes(sized.model) / FLOPS_PER_SECOND
    return (
        seconds <= _MOST_CHECKED_SECONDS + weights_seconds
        and planned_bytes <= _MOST_CHECKED_BYTES
        and _needed_bytes(sized, 2 * planned_bytes) <= room_bytes()
    )


def _seconds(sized: SizedModel) -> float:
    return math.fsum(node.cost for node in sized.graph.nodes) / FLOPS_PER_SECOND


def _needed_bytes(sized: SizedModel, planned_bytes: int) -> int:
    fed_bytes = sum(info.nbytes for info in sized.inputs.values())
    held_bytes = _WEIGHT_COPIES * weight_bytes(sized.model) + _PROCESS_BYTES
    return int(RUNTIME_FACTOR * (planned_bytes + fed_bytes)) + held_bytes
