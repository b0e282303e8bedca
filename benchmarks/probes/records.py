"""What the probes return. A suite can import these without loading what they measure."""

import math
from dataclasses import dataclass
from pathlib import Path

from benchmarks.suite import MIB

# The methods of training that are compared, by the titles of their columns.
EAGER = "eager, MiB"
INDUCTOR = "Inductor"
CHECKPOINT = "`checkpoint`"
CHUNKED = "the same, loss chunked by hand"
LOWTIDE = {"eager": "lowtide", "inductor": "lowtide on Inductor"}

Index = tuple[slice | int, ...]


@dataclass(frozen=True)
class Deployment:
    """A model's file, and how a server runs it."""

    model: Path
    external_data: bool = False
    memory_pattern: bool = True
    batch_loop: bool = False

    @property
    def changes(self) -> str:
        made = {
            "batch loop": self.batch_loop,
            "external data": self.external_data,
            "pattern off": not self.memory_pattern,
        }
        return ", ".join(change for change, is_made in made.items() if is_made)


@dataclass(frozen=True)
class Service:
    """How a deployment answers a stream of requests, against the original."""

    latency_ratio: float
    small_latency_ratio: float
    error: float


@dataclass(frozen=True)
class Cost:
    activation_bytes: int
    latency_ratio: float


@dataclass(frozen=True)
class Step:
    peak_bytes: int
    predicted_bytes: int | None
    time_ratio: float
    first_seconds: float
    gradient_error: float
    """The gradients' distance from eager's, over their length."""


@dataclass(frozen=True)
class Arena:
    excess: float
    """Over the peak, which no arena can be under."""
    seconds: float


@dataclass(frozen=True)
class Run:
    error: float
    allowed_error: float
    arena_bytes: int
    measured_bytes: int
    outside_count: int
    latency_ratio: float

    @property
    def fits(self) -> bool:
        """An arena promises nothing about the values that it has no place for."""
        return self.outside_count > 0 or self.measured_bytes <= 1.1 * self.arena_bytes + 16 * MIB


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    digits: int = 2
    at_least: float = -math.inf
    at_most: float = math.inf
    worst: float | None = None
    """Where the value is a median, and every trial must meet the target."""

    @property
    def is_met(self) -> bool:
        return self.at_least <= self.value and (self.worst or self.value) <= self.at_most

    @property
    def target(self) -> str:
        bounds = {"at least": self.at_least, "at most": self.at_most}
        return "".join(f"{word} {n:,g}" for word, n in bounds.items() if math.isfinite(n))

    def written(self, number: float | None) -> str:
        return "" if number is None else f"{number:,.{self.digits}f}"
