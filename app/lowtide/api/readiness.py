"""Asks every dependency at once whether it is there, and waits only so long for an answer."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from typing import Literal

from lowtide.store.backends import Backends

State = Literal["ok", "unavailable", "timeout"]

_PATIENCE_SECONDS = 1.5
_POLL_SECONDS = 0.005

log = logging.getLogger(__name__)


class _Check(threading.Thread):
    """On a thread of its own: the shared pool may be full of requests stuck on the same part."""

    def __init__(self, check: Callable[[], None]) -> None:
        super().__init__(daemon=True)
        self._check = check
        self.state: State = "timeout"
        self.start()

    def run(self) -> None:
        try:
            self._check()
            self.state = "ok"
        except Exception as error:
            log.warning("%s", error)
            self.state = "unavailable"


class Probe:
    """One check at a time, so a part that hangs holds one thread however often it is probed."""

    def __init__(self, title: str, check: Callable[[], None]) -> None:
        self.title = title
        self._check = check
        self._latest: _Check | None = None

    async def state(self) -> State:
        if self._latest is None or not self._latest.is_alive():
            self._latest = _Check(self._check)
        check, deadline = self._latest, time.monotonic() + _PATIENCE_SECONDS
        while check.is_alive() and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
        return check.state


def probes(backends: Backends) -> dict[str, Probe]:
    queue = "Redis" if backends.settings.redis_url else "The queue"
    return {
        "database": Probe("The database", backends.database.check),
        "queue": Probe(queue, backends.wakeups.check),
        "blobs": Probe("The blob store", backends.blobs.check),
    }
