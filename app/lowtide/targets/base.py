"""What every target is: rounds of passes, and an estimate of the programs that they make."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic

from lowtide.passes.base import Forecast, Pass, ProgramT, small_request_limit

MANY_NODES = 2500
"""In a larger graph an estimate takes seconds, so unlikely candidates get none."""

_PROCESS_NOISE, _PROCESS_NOISE_BYTES = 0.02, 1 << 20


@dataclass(frozen=True)
class Metrics:
    memory_bytes: float
    overhead: float = 0.0
    """Extra latency or cost, as a share of the reference's."""
    small_overhead: float = 0.0
    """The same for a small request, where a loop's fixed costs weigh most."""
    process_bytes: float = 0.0
    """The private peak, which must not rise. 0 if it is unknown."""


def is_higher(process_bytes: float, reference_bytes: float) -> bool:
    """Beyond what two processes that load one file differ by."""
    return process_bytes > (1 + _PROCESS_NOISE) * reference_bytes + _PROCESS_NOISE_BYTES


@dataclass(frozen=True)
class Goal:
    budget_bytes: float | None
    max_overhead: float

    def fits(self, metrics: Metrics) -> bool:
        return self.budget_bytes is not None and metrics.memory_bytes <= self.budget_bytes

    def slows_small_inputs(self, metrics: Metrics) -> bool:
        return metrics.small_overhead > small_request_limit(self.max_overhead)

    def is_too_slow(self, metrics: Metrics) -> bool:
        return metrics.overhead > self.max_overhead or self.slows_small_inputs(metrics)

    def rank(self, metrics: Metrics) -> tuple[float, float]:
        """Lower is better: in or nearest the budget, and then the fastest."""
        return max(metrics.memory_bytes, self.budget_bytes or 0), max(metrics.overhead, 0)

    def left_after(self, overhead: float) -> "Goal":
        if math.isinf(self.max_overhead):
            return self
        return replace(self, max_overhead=max((1 + self.max_overhead) / (1 + overhead) - 1, 0))


@dataclass(frozen=True)
class Round(Generic[ProgramT]):
    passes: Sequence[Pass[Any, Any]]
    is_optional: bool
    unless: Callable[[ProgramT], str | None] = lambda _: None
    """A reason to skip the round for this program."""


def always(*passes: Pass[Any, Any]) -> Round[Any]:
    """Each pass's first proposal is taken, in turn."""
    return Round(passes, is_optional=False)


def best_of(
    *passes: Pass[Any, Any], unless: Callable[[Any], str | None] = lambda _: None
) -> Round[Any]:
    """Every combination of the passes' proposals competes with the program as it is."""
    return Round(passes, is_optional=True, unless=unless)


class Target(ABC, Generic[ProgramT]):
    rounds: Sequence[Round[ProgramT]]
    baseline: Metrics
    """The reference's. A budget in percent is a share of this."""

    @abstractmethod
    def estimate(self, program: ProgramT) -> Metrics:
        """By a cost model, so the same on every call. It raises RunFailed for a useless program."""

    def screen(self, program: ProgramT, forecast: Forecast) -> Metrics:
        """A rough estimate of what a proposal for `program` would make, without applying it."""
        return Metrics(forecast.peak_bytes, forecast.planned_overhead)

    def modelled_overhead(self, program: ProgramT) -> float:
        """The estimate's overhead, where that alone is cheaper to get."""
        return self.estimate(program).overhead

    def small_overhead(self, program: ProgramT) -> float:
        """The same for a small request."""
        return self.estimate(program).small_overhead

    def overhead(self, program: ProgramT, limit: float) -> float:
        """A closer look at whether a leader keeps to the limit, which may take timing."""
        return self.estimate(program).overhead

    def aim(self, goal: Goal) -> Goal:
        """What estimates must meet, for the real figures to meet the goal."""
        return goal

    def noise_bytes(self, memory_bytes: float) -> float:
        """A smaller gain is not worth a rewrite."""
        return 0.0
