import random
from dataclasses import replace
from itertools import starmap

import pytest
from hypothesis import given

from lowtide.graph.buffers import peak_bytes
from lowtide.graph.costs import CostGraph, Node, Value
from lowtide.graph.lifetimes import buffers_of, listed
from lowtide.passes.order import arena_orders, best_order
from lowtide.solvers.effort import Effort
from tests.graph.examples import cost_graphs, seeded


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


@pytest.mark.parametrize("in_place", [False, True])
def test_the_search_matches_brute_force(in_place):
    for seed in range(150):
        graph = branchy(random.Random(seed))
        last = graph.nodes[-1]
        closing = Node("end", "op", (last.name,), (), 1.0, after=listed(graph))
        closed = replace(graph, nodes=(*graph.nodes, closing))
        orders = arena_orders(closed, Effort(), in_place=in_place)
        least = min(peak_of(closed, (*order, "end"), in_place) for order in all_orders(graph))
        assert min(peak_of(closed, order, in_place) for order in orders) == least, seed
