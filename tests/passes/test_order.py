import random
from dataclasses import replace
from itertools import starmap

import pytest
from hypothesis import given

from lowtide.graph.buffers import peak_bytes
from lowtide.graph.costs import CostGraph, Node, Value
from lowtide.graph.lifetimes import buffers_of, listed
from lowtide.passes.order import _searched, best_order, good_orders
from lowtide.solvers import segments
from lowtide.solvers.effort import Effort
from tests.graph.examples import cost_graphs, seeded


@pytest.mark.slow
@seeded
@given(cost_graphs())
def test_the_order_is_the_listed_one_or_strictly_better(graph):
    order, given_order = best_order(graph), listed(graph)
    assert sorted(order) == sorted(given_order)
    saved = peak_bytes(buffers_of(graph, given_order)) - peak_bytes(buffers_of(graph, order))
    assert saved > 0 or order == given_order


def test_parallel_branches_run_one_at_a_time():
    wide = [Node(f"wide{i}", "op", (), (f"wide{i}",), 1.0) for i in range(8)]
    sums = [Node(f"sum{i}", "op", (f"wide{i}",), (f"sum{i}",), 1.0) for i in range(8)]
    values = {n.name: Value(1000) for n in wide} | {n.name: Value(1) for n in sums}
    graph = CostGraph((), tuple(n.name for n in sums), values, (*wide, *sums))
    assert peak_bytes(buffers_of(graph, best_order(graph))) == 1008


def test_a_graph_with_no_nodes():
    assert best_order(CostGraph(("x",), ("x",), {"x": Value(1)}, ())) == ()


def branchy(rng):
    values, nodes, overwrites = {"x": Value(1)}, [], {}
    for name in map(str, range(rng.randint(2, 8))):
        inputs = tuple({rng.choice(list(values)): None for _ in range(rng.randint(1, 2))})
        is_view = rng.random() < 0.15
        values[name] = Value(alias_of=inputs[0]) if is_view else Value(rng.choice((1, 4, 4, 9)))
        if not is_view and rng.random() < 0.5:
            overwrites[name] = tuple(each for each in inputs if values[each] == values[name])
        nodes.append(Node(name, "op", inputs, (name,), 1.0))
    return CostGraph(("x",), (name,), values, tuple(nodes), overwrites=overwrites)


def all_orders(graph, done=()):
    waiting = [node for node in graph.nodes if node.name not in done]
    if not waiting:
        yield done
    for node in waiting:
        if {"x", *done}.issuperset(node.inputs):
            yield from all_orders(graph, (*done, node.name))


def peak_of(graph, order, in_place):
    buffers = {each.id: each for each in buffers_of(graph, order)}

    def step_bytes(step, name):
        offered = graph.overwrites.get(name, ()) if in_place else ()
        saves = any(each in buffers and buffers[each].upper == step + 1 for each in offered)
        live = sum(each.size for each in buffers.values() if each.lower <= step < each.upper)
        return live - (buffers[name].size if saves else 0)

    return max(starmap(step_bytes, enumerate(order)))


@pytest.mark.slow
@pytest.mark.parametrize("in_place", [False, True])
def test_the_search_matches_brute_force(in_place):
    for seed in range(150):
        graph = branchy(random.Random(seed))
        last = graph.nodes[-1]
        closing = Node("end", "op", (last.name,), (), 1.0, after=listed(graph))
        closed = replace(graph, nodes=(*graph.nodes, closing))
        orders = good_orders(closed, Effort(), in_place=in_place)
        least = min(peak_of(closed, (*order, "end"), in_place) for order in all_orders(graph))
        assert min(peak_of(closed, order, in_place) for order in orders) == least, seed


def layered(seed, layers):
    """One random block again and again, with a size changed in every fourth."""
    block = branchy(random.Random(seed))
    values, nodes = {"0/x": Value(1)}, []
    for layer in range(layers):
        for node in block.nodes:
            value, name = block.values[node.name], f"{layer}/{node.name}"
            extra_bytes = 3 * (layer % 4 == 3 and node is block.nodes[0])
            values[name] = Value(value.size_bytes + extra_bytes)
            nodes.append(Node(name, "op", tuple(f"{layer}/{n}" for n in node.inputs), (name,), 1.0))
        after = tuple(node.name for node in nodes[-len(block.nodes) :])
        values[joined := f"{layer + 1}/x"] = Value(1)
        nodes.append(Node(joined, "op", after[-1:], (joined,), 1.0, after=after))
    return CostGraph(("0/x",), (joined,), values, tuple(nodes))


@pytest.mark.slow
def test_like_segments_are_solved_once_and_to_the_same_peak(monkeypatch):
    solves, improved = [], segments._Segment.improved
    monkeypatch.setattr(segments._Segment, "improved", lambda *a: solves.append(a) or improved(*a))

    def solved(graph):
        solves.clear()
        schedule = _searched(graph, listed(graph), Effort(), in_place=False)
        return peak_bytes(buffers_of(graph, schedule)), len(solves)

    spared = 0
    for seed in range(25):
        peak, count = solved(layered(seed, 16))
        assert (peak, count) == solved(layered(seed, 8))
        with monkeypatch.context() as without_reuse:
            without_reuse.setattr(segments, "_fingerprint", lambda _, span, __: span)
            alone, alone_count = solved(layered(seed, 16))
        assert peak == alone
        spared += alone_count - count
    assert spared > 50
