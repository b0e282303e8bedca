import pytest
from hypothesis import given
from hypothesis import strategies as st

from lowtide.graph.buffers import Buffer, live_profile, peak_bytes
from lowtide.graph.costs import CostGraph, Node, Value
from lowtide.graph.lifetimes import InvalidSchedule, buffers_of, floor
from tests.graph.examples import buffer_lists, cost_graphs, live_bytes, schedules, seeded

GRAPH = CostGraph(
    inputs=("x",),
    outputs=("h#2",),
    values={"x": Value(999), "h": Value(40), "v": Value(alias_of="h"), "h#2": Value(2)},
    nodes=(
        Node("up", "op", ("x",), ("h",), 3.0),
        Node("flat", "view", ("h",), ("v",), 0.0),
        Node("down", "op", ("v", "h"), ("h#2",), 1.0, recompute=False),
        Node("log", "op", (), (), 0.0, after=("down",)),
    ),
)


def test_a_view_holds_the_copy_that_it_was_made_from():
    schedule = ("up", "flat", "up", "down", "log")
    assert list(buffers_of(GRAPH, schedule)) == [
        Buffer("h", 0, 4, 40),
        Buffer("h#3", 2, 4, 40),
        Buffer("h#2", 3, 5, 2),
    ]


def test_the_floor_counts_shared_storage_once():
    assert floor(GRAPH) == (42, GRAPH.nodes[2])
    assert floor(CostGraph((), (), {}, ())) == (0, None)


@pytest.mark.parametrize(
    ("schedule", "cause"),
    [
        ("flat up down log", "before it is made"),
        ("up flat down down log", "only once"),
        ("up flat log down", "must follow"),
        ("up flat down", "never runs"),
        ("up sideways", "no node"),
    ],
)
def test_invalid_schedules_are_refused(schedule, cause):
    with pytest.raises(InvalidSchedule, match=cause):
        buffers_of(GRAPH, tuple(schedule.split()))


@pytest.mark.slow
@seeded
@given(cost_graphs(), st.data())
def test_buffers_are_live_exactly_while_needed(graph, data):
    schedule = data.draw(schedules(graph))
    buffers = buffers_of(graph, schedule)
    live = [sum(b.size for b in buffers if b.lower <= s < b.upper) for s in range(len(schedule))]
    assert live == live_bytes(graph, schedule)
    assert floor(graph)[0] <= peak_bytes(buffers) == max(live)
    assert len(set(buffers.ids)) == len(buffers)


@seeded
@given(buffer_lists())
def test_the_profile_gives_the_bytes_live_at_each_change(buffers):
    steps, live = live_profile(buffers)
    assert steps.tolist() == sorted({step for b in buffers for step in (b.lower, b.upper)})
    assert live.tolist() == [sum(b.size for b in buffers if b.lower <= s < b.upper) for s in steps]
