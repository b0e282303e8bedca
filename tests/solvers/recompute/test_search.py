"""The search and its bounds, against an exhaustive search that shares no code with them."""

import heapq
import math
import random
from itertools import count

import pytest

from lowtide.graph.buffers import peak_bytes
from lowtide.graph.costs import CostGraph, Node, Value
from lowtide.graph.lifetimes import buffers_of, listed
from lowtide.passes.recompute import search_schedule
from lowtide.solvers.effort import Effort
from tests.graph.examples import overhead, training_chain


def small_graph(seed):
    """Up to nine nodes, some with two outputs, run-once or ordered."""
    rng = random.Random(seed)
    values, nodes = {}, []
    for at in range(rng.randint(6, 9)):
        names = list(values)
        inputs = tuple({*names[-1:] * (rng.random() < 0.7), *rng.sample(names, min(at, 1))})
        outputs = tuple(f"v{at}.{nth}" for nth in range(rng.choice((1, 1, 1, 1, 2))))
        values |= {name: Value(rng.choice((1, 2, 5, 9, 20))) for name in outputs}
        after = (rng.choice(nodes).name,) if nodes and rng.random() < 0.1 else ()
        cost, again = rng.choice((1.0, 2.0, 9.0)), rng.random() < 0.9
        nodes.append(Node(f"n{at}", "op", tuple(sorted(inputs)), outputs, cost, again, after))
    return CostGraph((), nodes[-1].outputs, values, tuple(nodes))


def cheapest(graph, budget_bytes):
    """Dijkstra over (nodes done, values held): the least overhead that fits, or infinity."""
    serial, seen = count(), set()
    frontier = [(0.0, next(serial), frozenset(), frozenset())]
    while frontier:
        extra, _, done, held = heapq.heappop(frontier)
        if (done, held) in seen:
            continue
        seen.add((done, held))
        if len(done) == len(graph.nodes) and held.issuperset(graph.outputs):
            return extra / sum(node.cost for node in graph.nodes)
        for value in held:
            heapq.heappush(frontier, (extra, next(serial), done, held - {value}))
        for node in graph.nodes:
            ready = held.issuperset(node.inputs) and done.issuperset(node.after)
            now = held | set(node.outputs)
            fits = sum(graph.values[value].size_bytes for value in now) <= budget_bytes
            if ready and fits and (node.recompute or node.name not in done):
                price = extra + node.cost * (node.name in done)
                heapq.heappush(frontier, (price, next(serial), done | {node.name}, now))
    return math.inf


def solve(graph, budget_bytes, max_overhead=math.inf, frontier=False, **effort):
    return search_schedule(
        graph,
        listed(graph),
        budget_bytes=budget_bytes,
        max_overhead=max_overhead,
        effort=Effort(**{"iterations": 30_000} | effort),
        frontier=frontier,
    )


def peak(graph, schedule):
    return peak_bytes(buffers_of(graph, schedule))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_small_graphs_are_solved_exactly_and_the_bounds_hold(seed):
    graph = small_graph(seed)
    lowest = solve(graph, None)
    least_bytes = peak(graph, lowest.schedule)
    assert cheapest(graph, least_bytes - 1) == math.inf
    assert lowest.lower_bound.peak_bytes <= least_bytes
    for budget_bytes in {least_bytes, (least_bytes + peak(graph, listed(graph))) // 2}:
        found, best = solve(graph, budget_bytes), cheapest(graph, budget_bytes)
        assert peak(graph, found.schedule) <= budget_bytes
        assert overhead(graph, found.schedule) == pytest.approx(best)
        assert found.lower_bound.overhead <= best + 1e-9
    limited = solve(graph, None, max_overhead=0.1)
    assert cheapest(graph, limited.lower_bound.peak_bytes - 1) > 0.1 - 1e-9


def test_the_bound_proves_a_chain_optimal():
    chain = training_chain(36)
    found = solve(chain, 3000)
    assert found.lower_bound.overhead == pytest.approx(overhead(chain, found.schedule), rel=0.01)


@pytest.mark.slow
def test_a_seed_and_iterations_repeat_on_any_number_of_cores():
    chain = training_chain(30)
    first, second, other = (
        solve(chain, 600, frontier=True, seed=seed, cores=cores, iterations=8000)
        for seed, cores in [(5, 1), (5, 2), (6, 2)]
    )
    assert first == second
    assert first.schedule != other.schedule


@pytest.mark.slow
def test_the_frontier_falls_from_the_plain_peak_as_its_cost_rises():
    chain = training_chain(36)
    found = solve(chain, 2000, frontier=True)
    peaks, costs = zip(*((p.peak_bytes, p.overhead) for p in found.frontier), strict=True)
    assert (peaks[0], costs[0]) == (3700, 0)
    assert peaks[-1] <= 1000
    assert list(peaks) == sorted(set(peaks), reverse=True)
    assert list(costs) == sorted(set(costs))


def test_progress_is_reported():
    messages = []
    solve(training_chain(36), 800, report=messages.append)
    assert "best so far" in messages[0]
