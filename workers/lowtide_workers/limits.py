"""How much a job may take, what it is told when it takes more, and how it is killed."""

import os
import signal
from collections.abc import Callable
from contextlib import suppress

from lowtide.contract.errors import LowtideError, OutOfMemory
from lowtide.contract.quantities import format_bytes
from lowtide.contract.record import Record

_RESERVE_BYTES = 96 << 20
_LARGE_JOB_BYTES = 512 << 20
"""A smaller job is not to blame if the machine has less than its reserve left."""
_GUEST_RESERVE_BYTES = 4 * _RESERVE_BYTES
"""Enough that a guest gives way well before its host would be stopped."""


class OutOfTime(LowtideError):
    code = "time-limit"
    title = "The job ran out of time"
    status = 422


class Limits(Record):
    memory_bytes: int
    seconds: float
    host_pid: int | None = None
    """Makes the job a guest of this one, whose memory then counts as the guest's too."""

    def enforce(
        self, resident_bytes: int, elapsed_seconds: float, room_bytes: Callable[[], int]
    ) -> None:
        if resident_bytes > self.memory_bytes:
            raise OutOfMemory(
                f"The job reached {format_bytes(resident_bytes)} of memory, and the limit is "
                f"{format_bytes(self.memory_bytes)}. Optimize for smaller sizes, or have the "
                "service's operator raise LOWTIDE_JOB_MEMORY."
            )
        if self._crowds_the_machine(resident_bytes, room_bytes):
            raise OutOfMemory(
                f"The job reached {format_bytes(resident_bytes)} of memory, and its worker's "
                "machine had no more to give. Use smaller sizes, or a larger machine."
            )
        if elapsed_seconds > self.seconds:
            raise OutOfTime(
                f"The job was stopped after {self.seconds:g} s. Check that the model's loops end, "
                "or have the service's operator raise LOWTIDE_JOB_SECONDS."
            )

    def _crowds_the_machine(self, resident_bytes: int, room_bytes: Callable[[], int]) -> bool:
        reserve_bytes = _RESERVE_BYTES if self.host_pid is None else _GUEST_RESERVE_BYTES
        return resident_bytes > _LARGE_JOB_BYTES and room_bytes() < reserve_bytes


def kill_group(leader: int) -> None:
    """A job's process leads a group, which holds all that it starts."""
    # macOS refuses a signal to a group that holds only dead processes.
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)
