from hypothesis import given

from lowtide.graph.buffers import peak_bytes
from lowtide.graph.costs import CostGraph, Node, Value
from lowtide.graph.lifetimes import buffers_of, listed
from lowtide.passes.order import best_order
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
