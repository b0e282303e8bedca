"""A circuit breaker, so that a server that has gone silent keeps only its first callers waiting."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress


class Breaker:
    """Opens when a call is slow to fail. Calls then fail at once, until a probe is answered.

    A refused connection counts as an answer, since it keeps no caller waiting.
    """

    def __init__(
        self, probe: Callable[[], object], fault: type[Exception], slow_seconds: float
    ) -> None:
        self._probe, self._fault, self._slow_seconds = probe, fault, slow_seconds
        self._open = threading.Lock()
        self._retired = False

    @contextmanager
    def guard(self) -> Iterator[None]:
        if self._open.locked():
            raise self._fault("it has stopped answering")
        started = time.monotonic()
        try:
            yield
        except self._fault:
            if self._slow_since(started) and self._open.acquire(blocking=False):
                threading.Thread(target=self._await_answer, daemon=True).start()
            raise

    def close(self) -> None:
        self._retired = True

    def _await_answer(self) -> None:
        with suppress(Exception):
            while not (self._retired or self._answers()):
                pass
        self._open.release()

    def _answers(self) -> bool:
        started = time.monotonic()
        try:
            self._probe()
        except self._fault:
            return not self._slow_since(started)
        return True

    def _slow_since(self, started: float) -> bool:
        return time.monotonic() - started >= self._slow_seconds
