"""When a search must give its best answer so far."""

import math
import time
from dataclasses import dataclass, field, replace
from threading import Event
from typing import Self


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


NEVER = Deadline()
