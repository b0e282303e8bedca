"""The time limit, shared among the passes that search."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event

from lowtide.solvers.deadline import Deadline


class SearchClock:
    """Runs only while something searches, so reading and measuring use none of the limit."""

    def __init__(self, limit_seconds: float, stop: Event) -> None:
        self.limit_seconds = limit_seconds
        self.stop = stop
        """Set, it ends every search at once."""
        self._spent_seconds = 0.0

    @property
    def remaining_seconds(self) -> float:
        return max(self.limit_seconds - self._spent_seconds, 0.0)

    @contextmanager
    def search(self, share: float = 1.0) -> Iterator[Deadline]:
        """A deadline, `share` of the remaining time away.

        What the search leaves unused goes to the searches after it.
        """
        started = time.monotonic()
        try:
            yield Deadline(started + share * self.remaining_seconds, self.stop)
        finally:
            self._spent_seconds += time.monotonic() - started
