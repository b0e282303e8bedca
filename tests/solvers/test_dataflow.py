from hypothesis import given
from hypothesis import strategies as st

from lowtide.passes.dataflow import dataflow_of, numbered
from lowtide.solvers.dataflow import trace
from tests.graph.examples import cost_graphs, live_bytes, schedules, seeded


@seeded
@given(cost_graphs(), st.data())
def test_the_estimator_is_exact(graph, data):
    schedule = data.draw(schedules(graph))
    replayed = trace(dataflow_of(graph), numbered(graph, schedule))
    assert replayed.live_bytes.tolist() == live_bytes(graph, schedule)
