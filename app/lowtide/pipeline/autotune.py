"""Picks the best of a round's candidates, while estimating and timing few of them.

Proposals that come with a forecast are sorted into a *ladder*, on which memory falls and overhead
tends to rise. A galloping search on the cost model finds the last rung within the overhead, or the
first within the budget. That rung competes with the two above it, because an allocator can make a
smaller peak need more memory. Only a leader is timed, and only to see whether it must give way.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from lowtide.pipeline.candidate import Candidate
from lowtide.targets.base import MANY_NODES, Goal, Metrics, Target

Variants = Callable[[Candidate[Any]], Sequence[Candidate[Any]]]
"""A rung's own candidate, and what the round's other passes make of it."""

_RUNG_RATIO = 1.08
"""Forecasts within this ratio of memory share a rung."""

_FORECAST_ERROR = 0.03
"""A forecast overhead must be this much higher to rule a proposal out."""

_HOPELESS = 0.1
"""If one variant is this far over the limit, the others of its rung are not timed."""

_RIVAL_RUNGS = 2
_HELD_PER_FORECAST_BYTE = 1.3

_OUT_OF_REACH = 0.4
"""Of the incumbent's planned peak. None of its variants can get below this."""


class Oracle(Protocol):
    @property
    def target(self) -> Target[Any]: ...

    @property
    def is_hurried(self) -> bool:
        """The first candidate that will do is to be taken."""

    def estimate(self, candidate: Candidate[Any]) -> Metrics: ...

    def latency(self, candidate: Candidate[Any]) -> Metrics:
        """The estimate's overheads alone, which are cheaper to get."""

    def overhead(self, candidate: Candidate[Any]) -> float: ...


def autotune(
    rungs: Sequence[Candidate[Any]], variants: Variants, oracle: Oracle, goal: Goal
) -> Candidate[Any]:
    """The first rung is the incumbent, which wins ties. The others are from `ladder`."""
    incumbent, has_budget = rungs[0], goal.budget_bytes is not None
    screens = [screen(each, oracle.target) for each in rungs[1:]]

    def affordable(at: int) -> list[Candidate[Any]]:
        others = (each for each in variants(rungs[at]) if each is not incumbent)
        return [each for each in others if not goal.is_too_slow(oracle.latency(each))]

    def is_short(at: int) -> bool:
        """Whether the rung is within the overhead, and still over the budget."""
        pool = affordable(at)
        return bool(pool) and not (has_budget and any(map(goal.fits, map(oracle.estimate, pool))))

    def leader(at: int) -> Candidate[Any] | None:
        return _best_within(affordable(at), incumbent, oracle, goal)

    last = _gallop(is_short, len(rungs), _guess(screens, goal))
    top = min(last + has_budget, len(rungs) - 1)
    at = _gallop(lambda at: leader(at) is not None, top + 1, top)  # Timing may veto the top ones.
    best = leader(at) if at else None
    rivals = (
        0 if oracle.is_hurried or len(incumbent.program.schedule) > MANY_NODES else _RIVAL_RUNGS
    )
    for rival in range(at - 1, max(at - 1 - rivals, 0), -1):
        assert best is not None
        if screens[rival - 1].memory_bytes < oracle.estimate(best).memory_bytes:
            best = _best_within([best, *affordable(rival)], incumbent, oracle, goal)
    if best and goal.rank(oracle.estimate(best))[0] < _OUT_OF_REACH * incumbent.program.peak_bytes:
        return best
    pool = [incumbent, *affordable(0), *filter(None, [best])]
    return _best_within(pool, incumbent, oracle, goal) or incumbent


def _best_within(
    pool: Sequence[Candidate[Any]], incumbent: Candidate[Any], oracle: Oracle, goal: Goal
) -> Candidate[Any] | None:
    """The best by its estimate that keeps to the overhead. Each step must gain beyond noise."""

    def rank(candidate: Candidate[Any]) -> tuple[float, float, int]:
        metrics, steps = oracle.estimate(candidate), len(candidate.lineage)
        memory_bytes, overhead = goal.rank(metrics)
        if not goal.fits(metrics):
            added = steps - len(incumbent.lineage)
            memory_bytes += added * oracle.target.noise_bytes(memory_bytes) if added else 0
        return memory_bytes, overhead, steps

    hopeless = set()
    for candidate in sorted(pool, key=rank):
        if candidate is incumbent:
            return candidate
        rung = next((each for each in candidate.lineage if each.forecast), candidate)
        if rung in hopeless or math.isinf(oracle.estimate(candidate).overhead):
            continue
        if math.isinf(limit := goal.max_overhead) or (cost := oracle.overhead(candidate)) <= limit:
            return candidate
        if cost > limit + _HOPELESS:
            hopeless.add(rung)
    return None


def ladder(proposals: Sequence[Candidate[Any]], target: Target[Any]) -> list[Candidate[Any]]:
    """The most memory first. A forecast speed-up counts for nothing, as it rests on caches."""
    screens = {each: screen(each, target) for each in proposals}

    def cost(candidate: Candidate[Any]) -> tuple[float, int]:
        assert candidate.forecast is not None
        return round(max(screens[candidate].overhead, 0), 2), candidate.forecast.added_nodes

    rungs: list[Candidate[Any]] = []
    rung_bytes, least_overhead = -1.0, math.inf
    for each in sorted(proposals, key=lambda each: screens[each].memory_bytes):
        if cost(each)[0] > least_overhead + _FORECAST_ERROR:
            continue
        least_overhead = min(least_overhead, cost(each)[0])
        if (memory_bytes := screens[each].memory_bytes) > _RUNG_RATIO * rung_bytes:
            rungs.append(each)
            rung_bytes = memory_bytes
        elif cost(each) < cost(rungs[-1]):
            rungs[-1] = each
    return rungs[::-1]


def screen(candidate: Candidate[Any], target: Target[Any]) -> Metrics:
    assert candidate.parent is not None
    assert candidate.forecast is not None
    return target.screen(candidate.parent.program, candidate.forecast)


def _guess(screens: Sequence[Metrics], goal: Goal) -> int:
    """The rung to try first. That of `screens[0]` is 1."""
    short = (
        at + 1
        for at, each in enumerate(screens)
        if each.overhead <= goal.max_overhead
        and not goal.fits(Metrics(_HELD_PER_FORECAST_BYTE * each.memory_bytes))
    )
    return max(short, default=1)


def _gallop(holds: Callable[[int], bool], count: int, guess: int) -> int:
    """The last of `count` places where `holds` does, if it does at 0 and then up to some place."""
    low, high, at, stride = 0, count, guess, 1
    while high - low > 1:
        if holds(at):
            low, at = at, at + stride
        else:
            high, at = at, at - stride
        stride *= 2
        if not low < at < high:
            at = (low + high) // 2
    return low
