import pytest
from hypothesis import given
from hypothesis import strategies as st

from lowtide.passes.program import dataflow_of, positions_of
from lowtide.solvers.dataflow import ints_of, trace
from tests.graph.examples import cost_graphs, live_bytes, schedules, seeded


@pytest.mark.slow
@seeded
@given(cost_graphs(), st.data())
def test_the_estimator_is_exact(graph, data):
    schedule = data.draw(schedules(graph))
    replayed = trace(dataflow_of(graph), ints_of(positions_of(graph, schedule)))
    assert replayed.live_bytes.tolist() == live_bytes(graph, schedule)
