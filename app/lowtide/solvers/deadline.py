"""When a search must give its best answer so far."""

import math
import time
from dataclasses import dataclass, field, replace
from threading import Event
from typing import Self

_GRACE_SECONDS = 0.5


@dataclass(frozen=True)
class Deadline:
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
