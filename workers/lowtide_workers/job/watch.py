"""Holds a job to its limits. Its keeper does this, since a worker may be frozen or kept waiting."""

import math
import time
from contextlib import suppress

import psutil

from lowtide.runtime.ort.room import machine_room_bytes
from lowtide_workers.limits import Limits

_RECOUNT_SECONDS = 0.25


class Watch:
    def __init__(self, pid: int, limits: Limits) -> None:
        self._leader, self._limits = psutil.Process(pid), limits
        self._started = time.monotonic()
        self._family, self._counted = [self._leader], -math.inf

    def enforce(self) -> None:
        now = time.monotonic()
        # Finding the children reads every process of the machine, so it is done less often.
        if now - self._counted > _RECOUNT_SECONDS:
            with suppress(psutil.Error):
                self._family = [self._leader, *self._leader.children(recursive=True)]
            self._counted = now
        resident_bytes = sum(map(_resident_bytes, self._family))
        self._limits.enforce(resident_bytes, now - self._started, machine_room_bytes)


def _resident_bytes(process: psutil.Process) -> int:
    with suppress(psutil.Error):
        return int(process.memory_info().rss)
    return 0
