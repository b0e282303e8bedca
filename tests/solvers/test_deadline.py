"""A search must soon end once it is stopped. Work is counted here in calls, not in seconds."""

import math
from collections import Counter
from threading import Event

import numpy as np
import pytest

from lowtide.graph.buffers import peak_bytes
from lowtide.graph.lifetimes import buffers_of, listed
from lowtide.passes.order import best_order
from lowtide.passes.recompute import search_schedule
from lowtide.solvers import order_heuristics
from lowtide.solvers.effort import Deadline, Effort
from lowtide.solvers.packing.exact import restarts
from lowtide.solvers.recompute import anneal, greedy, maxflow
from tests.graph.examples import training_chain
from tests.passes.test_order import layered
from tests.solvers.packing.exact.test_restarts import cut_rectangle, solve

pytestmark = pytest.mark.slow

ENDLESS = 10**12


def stopping_at(monkeypatch, steps, name, nth):
    """A deadline that passes in the `nth` call of the step `name`, and the calls that follow."""
    stop, before, after = Event(), Counter(), Counter()

    def watch(module, step):
        function = getattr(module, step)

        def watched(*arguments):
            (after if stop.is_set() else before)[step] += 1
            if before[name] == nth:
                stop.set()
            return function(*arguments)

        monkeypatch.setattr(module, step, watched)

    for step, module in steps.items():
        watch(module, step)
    return Deadline(stop=stop), after


@pytest.mark.parametrize("iterations", [None, ENDLESS])
def test_ordering_tries_nothing_more(monkeypatch, iterations):
    steps = {"_depth_first": order_heuristics, "_by_priority": order_heuristics}
    deadline, after = stopping_at(monkeypatch, steps, "_depth_first", 1)
    monkeypatch.setattr("lowtide.passes.order.least_peak", lambda *_: pytest.fail("It searched."))
    graph = layered(3, 8)
    order = best_order(graph, Effort(deadline, iterations=iterations))
    assert sorted(order) == sorted(listed(graph))
    assert not after


@pytest.mark.parametrize("iterations", [None, ENDLESS])
@pytest.mark.parametrize(
    ("step", "nth"),
    [("_push_flow", 1), ("_push_flow", 9), ("_push_flow", 50), ("_pruned", 2), ("_try_moves", 2)],
)
def test_recomputation_starts_nothing_more_and_its_bounds_hold(monkeypatch, step, nth, iterations):
    steps = {"_push_flow": maxflow, "_pruned": greedy, "_try_moves": anneal}
    deadline, after = stopping_at(monkeypatch, steps, step, nth)
    monkeypatch.setattr(anneal, "_BATCH_STEPS", 0)
    chain, effort = training_chain(60), Effort(deadline, iterations=iterations)
    found = search_schedule(
        chain, listed(chain), budget_bytes=800, max_overhead=math.inf, effort=effort, frontier=True
    )
    assert deadline.has_passed
    assert not after
    assert 0 < found.lower_bound.peak_bytes <= 300 <= peak_bytes(buffers_of(chain, found.schedule))


def test_exact_packing_stops_inside_a_restart(monkeypatch):
    deadline, after = stopping_at(monkeypatch, {"descend": restarts}, "descend", 2)
    monkeypatch.setattr(restarts, "_BATCH_STEPS", 10)
    arena, least = solve(cut_rectangle(200, 0), iterations=ENDLESS, deadline=deadline)
    assert arena > least
    assert not after


def test_pauses_do_not_change_an_exact_packing(monkeypatch):
    whole = solve(rows := cut_rectangle(200, 1), iterations=3000)
    monkeypatch.setattr(restarts, "_BATCH_STEPS", 7)
    assert solve(rows, iterations=3000) == whole


def test_a_minimum_cut_is_found_in_batches():
    """Each vertex of a long path has its own edge to the sink, so the paths total n² / 2 edges."""
    path = np.arange(2, 5002)
    tails, heads = np.r_[maxflow.SOURCE, path[:-1], path], np.r_[path, [maxflow.SINK] * len(path)]
    network, capacity = maxflow.network_of(5002, tails, heads), np.repeat([1e9, 1.0], len(path))
    looks = []

    class Counting(Deadline):
        @property
        def has_passed(self):
            looks.append(None)
            return False

    assert maxflow.min_cut(network, capacity, Counting())[0] == len(path)
    assert len(looks) > 3


def test_grace_outlasts_the_clock_but_not_a_stop():
    deadline = Deadline(0)
    assert deadline.with_grace().moment > deadline.moment
    deadline.stop.set()
    assert deadline.with_grace().has_passed
