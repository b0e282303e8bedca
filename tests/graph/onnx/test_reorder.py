import random

import numpy as np
import pytest

from lowtide.graph.onnx.lower import lower
from lowtide.graph.onnx.operators import reads, with_nested
from lowtide.graph.onnx.reorder import apply_schedule
from tests.graph.textual import env_of, parse, run

BRANCHY = """g (float[4] x, bool c) => (float[4] y, float[2] left) <float[4] w = {1, 2, 3, 4}> {
    a = Exp(x)
    k = Neg(w)
    b = Mul(x, k)
    left, right = Split<num_outputs=2>(a)
    d = If(c) <
        then_branch = t () => (float[4] u) <float two = {2}> { s = Mul(a, two) u = Add(s, b) },
        else_branch = e () => (float[4] v) { v = Neg(b) }>
    joined = Concat<axis=0>(right, left)
    y = Sum(d, joined, a)
}"""
FEEDS = {"x": np.arange(4, dtype=np.float32), "c": np.array(True)}


def random_schedule(graph, rng):
    made, waiting, schedule = set(graph.inputs), set(graph.nodes), []
    while waiting:
        node = rng.choice([node for node in graph.nodes if made.issuperset(node.inputs)])
        made.update(node.outputs)
        waiting.discard(node)
        schedule.append(node)
    return schedule


@pytest.mark.parametrize("seed", range(10))
def test_any_schedule_gives_the_same_outputs_and_reads_the_latest_copies(tmp_path, seed):
    model = parse(tmp_path, BRANCHY)
    expected = run(model, FEEDS)
    schedule = random_schedule(lower(model, env_of(model)), random.Random(seed))
    result = apply_schedule(model, [node.name for node in schedule])

    for outputs in (run(result, FEEDS), run(model, FEEDS)):
        assert [got.tolist() for got in outputs] == [want.tolist() for want in expected]
    graph = result.ir.graph
    assert [value.name for value in graph.outputs] == ["y", "left"]
    nodes = [inner for node in graph for inner in with_nested(node)]
    assert len({node.name for node in nodes}) == len(nodes)

    constant, *placed = graph
    assert constant.outputs[0].name == "k"
    latest = {}
    for planned, node in zip(schedule, placed, strict=True):
        assert node.op_type == planned.op
        for name, value in zip(planned.inputs, reads(node), strict=True):
            assert value is latest[name] if name in latest else value.name == name
        latest.update(zip(planned.outputs, node.outputs, strict=False))
    assert list(graph.outputs) == [latest["y"], latest["left"]]
