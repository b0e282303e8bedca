import json

import numpy as np
import pytest
from hypothesis import given

import lowtide
from lowtide.graph.plans import Plan
from lowtide.pipeline.artifacts import reuses_in
from tests.graph.examples import buffer_lists, seeded
from tests.graph.textual import write
from tests.pipeline.graphs import arena

TWO_SHAPES = """g (float[16, 64] x) => (float[64, 16] y) {
    a = Softmax(x) b = Relu(a) c = Transpose(b) y = Softmax(c) }"""
TENSOR_BYTES = 16 * 64 * 4


@pytest.mark.slow
@seeded
@given(buffer_lists())
def test_takeovers_are_those_of_a_byte_by_byte_history(buffers):
    offsets = np.random.default_rng(len(buffers)).integers(0, 99, len(buffers))
    owners, expected = {}, []
    for row in sorted(np.flatnonzero(buffers.occupying), key=lambda row: buffers.lower[row]):
        for byte in range(offsets[row], offsets[row] + buffers.size[row]):
            expected += [(row, owners[byte], byte)] if byte in owners else []
            owners[byte] = row
    found = zip(*reuses_in(Plan((), buffers, offsets)), strict=True)
    assert [(a, b, at + n) for a, b, at, size in found for n in range(size)] == expected


def optimized(folder, **options):
    path, others = write(folder, TWO_SHAPES), ["chunk", "fuse", "recompute"]
    result = lowtide.optimize(path, folder / "out", target="arena", disable=others, **options)
    return result, json.loads((folder / "out/plan.json").read_text())


@pytest.mark.slow
def test_a_models_plan_places_every_value_and_explains_reuse(tmp_path):
    result, plan = optimized(tmp_path)
    assert arena(plan) == 2 * TENSOR_BYTES
    assert result.planned.before.arena_bytes == 4 * TENSOR_BYTES
    assert plan["values"].keys() == set("xabcy")
    assert plan["values"]["b"]["offset"] == plan["values"]["a"]["offset"]
    taken = {(each.heir, each.previous, each.in_place) for each in result.reuse.largest}
    assert taken == {("b", "a", True), ("y", "a", False)}
    assert plan["reuse"]["size"] == [TENSOR_BYTES]
    assert "takes over" in (tmp_path / "out/report.html").read_text()


@pytest.mark.slow
def test_the_pool_goes_by_shape_and_excludes_the_other_planners(tmp_path):
    result, plan = optimized(tmp_path, enable=["pool"])
    assert arena(plan) == result.planned.before.arena_bytes == 4 * TENSOR_BYTES
    assert "pool" in result.strategy.applied
    excluded = [each.name for each in result.strategy.disabled if "pool" in each.reason]
    assert excluded == ["in_place", "pack"]
