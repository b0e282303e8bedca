import math
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lowtide.graph.buffers import peak_bytes
from lowtide.graph.costs import CostGraph, Node, Value
from lowtide.graph.lifetimes import buffers_of, listed
from lowtide.passes.recompute import search_schedule
from lowtide.solvers.effort import NEVER, Deadline, Effort
from tests.graph.examples import cost_graphs, overhead, seeded, training_chain

CHAIN = training_chain(36)


def solve(graph, budget_bytes=None, max_overhead=math.inf, deadline=NEVER):
    limits = {"budget_bytes": budget_bytes, "max_overhead": max_overhead}
    effort = Effort(deadline, iterations=100_000)
    return search_schedule(graph, listed(graph), effort=effort, **limits).schedule


def peak(graph, schedule):
    return peak_bytes(buffers_of(graph, schedule))


@pytest.mark.slow
@settings(seeded, max_examples=120)
@given(cost_graphs(), st.none() | st.integers(1, 300), st.sampled_from([0, 0.1, 0.5, math.inf]))
def test_the_schedule_is_valid_within_its_overhead_and_never_worse(graph, budget_bytes, limit):
    schedule = solve(graph, budget_bytes, limit)
    assert overhead(graph, schedule) <= limit
    assert peak(graph, schedule) < peak(graph, listed(graph)) or schedule == listed(graph)


def test_a_chain_does_as_well_as_square_root_checkpointing():
    schedule = solve(CHAIN, budget_bytes=1300)
    assert peak(CHAIN, schedule) <= 1300
    assert overhead(CHAIN, schedule) <= 0.5


def test_each_value_too_many_costs_one_rerun():
    assert solve(CHAIN, budget_bytes=3700) == listed(CHAIN)
    assert len(solve(CHAIN, budget_bytes=3400)) == len(CHAIN.nodes) + 3


@pytest.mark.slow
def test_a_budget_out_of_reach_gives_the_lowest_peak_found():
    assert peak(CHAIN, solve(CHAIN, budget_bytes=1)) == peak(CHAIN, solve(CHAIN)) < 1300


def test_overhead_is_the_firmer_limit():
    assert peak(CHAIN, solve(CHAIN, budget_bytes=1300, max_overhead=0.1)) == 3000


def test_nothing_changes_past_the_deadline_or_with_run_once_nodes():
    assert solve(CHAIN, deadline=Deadline(0)) == listed(CHAIN)
    pinned = replace(CHAIN, nodes=tuple(replace(n, recompute=False) for n in CHAIN.nodes))
    assert solve(pinned) == listed(CHAIN)


def test_storage_held_by_a_view_is_dropped_with_its_view():
    values = {"a": Value(90), "v": Value(alias_of="a"), "s": Value(1), "big": Value(90)}
    values |= {"t": Value(1), "y": Value(1)}
    reads = {"a": (), "v": ("a",), "s": ("v",), "big": ("s",), "t": ("big",), "y": ("t", "v")}
    nodes = tuple(Node(name, "op", inputs, (name,), 1.0) for name, inputs in reads.items())
    schedule = solve(CostGraph((), ("y",), values, nodes))
    assert schedule == ("a", "v", "s", "big", "t", "a", "v", "y")
