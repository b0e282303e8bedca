"""How much a solver may search, and how it says where it is."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from lowtide.solvers.deadline import NEVER, Deadline

_REPEATABLE_WORKERS = 4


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
