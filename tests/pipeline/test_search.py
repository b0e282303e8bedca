"""The search's choices, for a target and passes whose figures are set by the test."""

import math
import random
from dataclasses import dataclass, field, replace
from types import SimpleNamespace

import pytest

from lowtide.contract.options import Options
from lowtide.contract.results import Strategy
from lowtide.passes.base import Applied, Forecast, Pass, Proposal
from lowtide.pipeline.job import Job
from lowtide.pipeline.search import Search
from lowtide.runtime.ort.failures import Rejected
from lowtide.targets.base import Goal, Metrics, Target, always, best_of


@dataclass(frozen=True)
class Rewrite:
    """It is a pass's parameters, and the program that they make. The reference has 100 bytes."""

    peak_bytes: float
    overhead: float = 0.0
    small: float = 0.0
    timed: float | None = None
    """The overhead that timing finds, if that is not the estimate."""
    real: Metrics | None = None
    """What a whole run finds, if that is not the estimate."""
    faults: tuple[Exception, ...] = ()
    """What a whole run raises. Later rewrites keep them."""
    schedule = ()

    @property
    def code(self):
        return self

    @property
    def metrics(self):
        return Metrics(self.peak_bytes, self.overhead, self.small)


REFERENCE = Rewrite(100)
WRONG = (Rejected("Its outputs differ."),)


@dataclass(eq=False)
class Offering(Pass):
    name: str
    rewrites: list[Rewrite]
    forecasts: bool = False
    applied: list[Rewrite] = field(default_factory=list)

    def propose(self, program, constraints):
        self.constraints = constraints
        for each in self.rewrites:
            forecast = Forecast(each.peak_bytes, each.peak_bytes, each.overhead, each.overhead, 1)
            yield Proposal(each, forecast if self.forecasts else None)

    def apply(self, program, parameters):
        self.applied.append(parameters)
        return Applied(replace(parameters, faults=program.faults + parameters.faults), "")


class Table(Target):
    baseline = REFERENCE.metrics

    def __init__(self, rounds):
        self.rounds = rounds

    def estimate(self, program):
        return program.metrics

    def overhead(self, program, limit):
        return program.overhead if program.timed is None else program.timed

    def noise_bytes(self, memory_bytes):
        return 0.03 * memory_bytes


def searched(*rounds, budget=None, max_overhead=0.1, strict=True):
    job, runs = Job(Options(), scratch=None, output=None), []
    job.compiled, job.strict = Strategy(applied=[], disabled=[]), strict

    def confirm(program):
        runs.append(program)
        for fault in program.faults:
            raise fault
        return SimpleNamespace(metrics=program.real or program.metrics)

    search = Search(job, Table(rounds), Goal(budget, max_overhead), REFERENCE)
    best, _ = search.run(confirm)
    assert runs[-1] == best.program, "what was run last is what was written"
    return SimpleNamespace(winner=best.program, runs=runs, search=search, warnings=job.warnings)


@pytest.fixture(params=[False, True], ids=["plain", "forecast"])
def among(request):
    def search(*rewrites, **goal):
        return searched(best_of(Offering("chunk", rewrites, request.param)), **goal)

    return search


def frontier(count=60):
    """Each needs 9% less memory than the last, for 1% more time."""
    return [Rewrite(100 * 0.91**at, at / 100) for at in range(1, count)]


def test_the_least_memory_within_the_overhead_wins_and_nothing_else_is_run(among):
    found = among(Rewrite(10, 0.6), good := Rewrite(30, 0.05), Rewrite(60))
    assert found.runs == [good]


def test_a_gain_within_the_noise_keeps_the_reference(among):
    found = among(Rewrite(98.5))
    assert found.runs == [REFERENCE]
    assert "saved no memory" in found.search.reasons["chunk"]


def test_a_budget_gets_the_fastest_that_fits(among):
    rewrites = Rewrite(10, 0.5), Rewrite(45, 0.1), Rewrite(70)
    assert among(*rewrites, budget=50, max_overhead=math.inf).winner == rewrites[1]


def test_a_budget_that_is_already_met_changes_nothing(among):
    assert among(Rewrite(10), budget=100).winner == REFERENCE


def test_the_overhead_is_firmer_than_the_budget(among):
    assert among(Rewrite(10, 0.5), near := Rewrite(60, 0.05), budget=20).winner == near


@pytest.mark.parametrize(
    "leader",
    [
        Rewrite(10, 0.05, faults=WRONG),
        Rewrite(10, 0.05, timed=0.3),
        Rewrite(10, 0.05, real=Metrics(10, 0.12)),
        Rewrite(10, 0.05, real=Metrics(60, 0.05)),
        Rewrite(10, 0.05, real=Metrics(120, 0.05)),
    ],
    ids=["wrong", "slow when timed", "slow when run", "larger", "larger than the reference"],
)
def test_a_leader_that_disappoints_gives_way_to_the_runner_up(among, leader):
    assert among(leader, second := Rewrite(40), Rewrite(70)).winner == second


def test_a_leader_that_is_larger_than_estimated_still_wins_if_the_others_are_too(among):
    leader = Rewrite(10, 0.05, real=Metrics(50, 0.05))
    assert among(leader, Rewrite(40, real=Metrics(80))).winner == leader


def test_a_leader_that_misses_the_budget_gives_way_to_a_smaller_one(among):
    rewrites = Rewrite(48, 0.01, real=Metrics(55, 0.01)), Rewrite(30, 0.05)
    assert among(*rewrites, budget=50).winner == rewrites[1]


def test_a_pass_that_keeps_being_wrong_is_left_out(among):
    found = among(*(replace(each, faults=WRONG) for each in frontier()))
    assert found.winner == REFERENCE
    assert sum(bool(each.faults) for each in found.runs) == 2
    assert "failed verification" in found.search.disabled["chunk"]


def test_the_overhead_holds_for_small_requests_too(among):
    light, slowing = Rewrite(40, small=0.1), Rewrite(5, small=1.0)
    assert among(slowing, light).runs == [light]
    assert among(slowing, light, budget=25).winner == light
    assert among(slowing, light, max_overhead=1.5).winner == slowing
    unforeseen = Rewrite(5, real=Metrics(5, small_overhead=1.0))
    assert among(unforeseen, light).runs == [unforeseen, light]


@pytest.mark.parametrize(
    ("goal", "place"),
    [({"max_overhead": 0.305}, 29), ({"max_overhead": 0.015}, 0), ({"budget": 10}, 24)],
)
@pytest.mark.parametrize("optimism", [1, 2, 6])
def test_few_candidates_are_applied_even_if_timing_vetoes_many(goal, place, optimism):
    rewrites = [replace(r, overhead=r.overhead / optimism, timed=r.overhead) for r in frontier()]
    chunk = Offering("chunk", rewrites, forecasts=True)
    assert searched(best_of(chunk), **{"max_overhead": 9} | goal).winner == rewrites[place]
    assert len(chunk.applied) <= (5 if optimism == 1 else 13)
    assert len(set(chunk.applied)) == len(chunk.applied)


def test_a_winner_far_slower_than_estimated_gives_way_to_larger_pieces():
    slow = [Rewrite(size, -0.08, real=Metrics(size, 0.45)) for size in (4, 5, 7, 9)]
    chunk = Offering("chunk", [*slow, sound := Rewrite(15, 0.01), Rewrite(40)], forecasts=True)
    assert searched(best_of(chunk)).runs == [slow[0], sound]


def test_a_lucky_timing_does_not_admit_what_the_cost_model_rules_out(among):
    assert among(Rewrite(10, 0.3, timed=0.0), honest := Rewrite(40)).winner == honest


@pytest.mark.parametrize("seed", range(5))
def test_timing_noise_that_stays_clear_of_the_limit_does_not_change_the_choice(among, seed):
    noise = random.Random(seed)
    figures = [(80, 0.0), (50, 0.01), (31, 0.02), (20, 0.05), (10, 0.15), (5, 0.3)]
    rewrites = [Rewrite(size, t, timed=t + noise.uniform(-0.04, 0.04)) for size, t in figures]
    assert among(*rewrites).winner == rewrites[3]
    assert among(*rewrites, budget=60).winner == rewrites[1]


def test_a_later_round_gets_only_the_overhead_that_is_left():
    first, second = Offering("chunk", [Rewrite(50, 0.2)]), Offering("recompute", [])
    searched(best_of(first), best_of(second), max_overhead=0.5)
    assert first.constraints.max_overhead == 0.5
    assert second.constraints.max_overhead == pytest.approx(1.5 / 1.2 - 1)


@pytest.mark.parametrize("fault", [*WRONG, ValueError("It can't be written.")], ids=repr)
@pytest.mark.parametrize("culprit", ["simplify", "chunk", "pin"])
def test_a_fault_that_shows_only_in_the_winner_is_traced_to_its_step(culprit, fault):
    simplify, chunk, pin = (
        Offering(name, [Rewrite(size, faults=(fault,) * (name == culprit))])
        for name, size in [("simplify", 90), ("chunk", 50), ("pin", 20)]
    )
    found = searched(always(simplify), best_of(chunk), best_of(pin), strict=False)
    assert found.winner == Rewrite(50 if culprit == "pin" else 20)
    reasons = found.search.reasons | found.search.disabled
    assert [name for name, reason in reasons.items() if "failed" in reason] == [culprit]
    (warning,) = found.warnings
    assert f"{culprit} pass" in warning
