"""How much a solver may search, by when it must answer, and how it says where it is."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from threading import Event
from typing import Self

_GRACE_SECONDS = 0.5
_REPEATABLE_WORKERS = 4


@dataclass(frozen=True)
class Deadline:
    """When a search must give its best answer so far."""

    moment: float = math.inf
    """On time.monotonic()'s clock."""
    stop: Event = field(default_factory=Event)
    """Once it is set, this deadline has passed, and so has each that was made from it."""

    @property
    def seconds_left(self) -> float:
        return 0.0 if self.stop.is_set() else self.moment - time.monotonic()

    @property
    def has_passed(self) -> bool:
        return self.seconds_left <= 0

    def within(self, seconds: float) -> Self:
        """So many seconds from now, unless this one comes sooner."""
        return replace(self, moment=min(self.moment, time.monotonic() + seconds))

    def moved(self, seconds: float) -> Self:
        return replace(self, moment=self.moment + seconds)

    def with_grace(self) -> Self:
        """Half a second from now at the soonest, for a step that is brief on ordinary graphs.

        Such a step is worth finishing even when time is up. `stop` still ends it at once.
        """
        return replace(self, moment=max(self.moment, time.monotonic() + _GRACE_SECONDS))


NEVER = Deadline()


@dataclass(frozen=True)
class Effort:
    deadline: Deadline = NEVER
    cores: int = 1
    seed: int = 0
    iterations: int | None = None
    """If given, work is counted in these and not by the clock, so a seed repeats its result."""
    report: Callable[[str], None] = lambda _: None

    @property
    def seconds_left(self) -> float:
        return self.deadline.seconds_left

    @property
    def workers(self) -> int:
        """Searches to run side by side. A repeatable result must not depend on the machine."""
        return _REPEATABLE_WORKERS if self.iterations else self.cores

    def brief(self, iterations: int) -> Self:
        """At most so much work, which is counted, so that a busy machine gets the same result."""
        return replace(self, iterations=min(self.iterations or iterations, iterations))

    def share(self, fraction: float) -> Self:
        """So much of the time that is left. Work that is counted is not cut short by the clock."""
        if self.iterations or self.seconds_left <= 0:
            return self
        return replace(self, deadline=self.deadline.within(fraction * self.seconds_left))
