"""Picks the best of a round's candidates, while estimating and timing few of them.

Proposals that come with a forecast are sorted into a *ladder*, on which memory falls and overhead
tends to rise. A galloping search finds the last rung within the overhead, or the first within the
budget. That rung competes with the two above it, because an allocator can make a smaller peak
need more memory. Timing only ever answers whether a candidate is within the limit, so noise can
matter only to a candidate that lies right at it.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from lowtide.pipeline.candidate import Candidate
from lowtide.targets.base import Goal, Metrics, Target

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


class Oracle(Protocol):
    @property
    def target(self) -> Target[Any]: ...

    @property
    def is_hurried(self) -> bool:
        """The first candidate that will do is to be taken."""

    def estimate(self, candidate: Candidate[Any]) -> Metrics: ...

    def overhead(self, candidate: Candidate[Any]) -> float: ...


def autotune(
    rungs: Sequence[Candidate[Any]], variants: Variants, oracle: Oracle, goal: Goal
) -> Candidate[Any]:
    """The first rung is the incumbent, which wins ties. The others are from `ladder`."""

    def pick(pool: Sequence[Candidate[Any]]) -> Candidate[Any] | None:
        return best_within(pool, rungs[0], oracle, goal)

    def is_short(at: int) -> bool:
        """Whether the rung is within the overhead, and still over the budget."""
        best = pick(variants(rungs[at]))
        return best is not None and not goal.fits(oracle.estimate(best))

    screens = [screen(each, oracle.target) for each in rungs[1:]]
    last = _gallop(is_short, len(rungs), _guess(screens, goal), oracle)
    tried = rungs[last : last + 1 + (goal.budget_bytes is not None)]
    best = pick([each for rung in (rungs[0], *tried) for each in variants(rung)]) or rungs[0]
    for at in range(last - 1, max(last - 1 - _RIVAL_RUNGS, 0), -1):
        is_rival = goal.score(screens[at - 1]) < goal.score(oracle.estimate(best))
        if is_rival and not oracle.is_hurried:
            best = pick([best, *variants(rungs[at])]) or best
    return best


def best_within(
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


def ladder(
    proposals: Sequence[Candidate[Any]], target: Target[Any], goal: Goal
) -> list[Candidate[Any]]:
    """The most memory first. A forecast speed-up counts for nothing, as it rests on caches."""
    screens = {each: screen(each, target) for each in proposals}

    def cost(candidate: Candidate[Any]) -> tuple[float, int]:
        assert candidate.forecast is not None
        return round(max(screens[candidate].overhead, 0), 2), candidate.forecast.added_nodes

    rungs: list[Candidate[Any]] = []
    rung_bytes, least_overhead = -1.0, math.inf
    for each in sorted(proposals, key=lambda each: goal.score(screens[each])):
        if cost(each)[0] > least_overhead + _FORECAST_ERROR:
            continue
        least_overhead = min(least_overhead, cost(each)[0])
        if (memory_bytes := goal.score(screens[each])) > _RUNG_RATIO * rung_bytes:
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


def _gallop(holds: Callable[[int], bool], count: int, guess: int, oracle: Oracle) -> int:
    """The last of `count` places where `holds` does, if it does at 0 and then up to some place."""
    low, high, at, stride = 0, count, guess, 1
    while high - low > 1:
        if holds(at):
            low, at = at, at + stride
            if oracle.is_hurried:
                break
        else:
            high, at = at, at - stride
        stride *= 2
        if not low < at < high:
            at = (low + high) // 2
    return low
