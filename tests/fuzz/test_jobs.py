"""Rewritten models answer as their originals do. `python -m tests.fuzz.jobs` tries more seeds."""

import platform
from unittest.mock import patch

import numpy as np
import onnx
import pytest

from lowtide.passes.chunk.guards import GuardWriter
from tests.fuzz.jobs.campaign import Counts, trial_of, trials
from tests.fuzz.jobs.oracle import Original, difference, judge

_SEEDS = 100


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, 3 * _SEEDS, _SEEDS))
def test_no_job_delivers_a_wrong_model(first):
    counts = Counts()
    for trial in trials(range(first, first + _SEEDS)):
        counts.add(trial)
    assert not counts.failures, "\n".join(map(str, counts.failures))
    assert counts.rewritten >= 0.85 * _SEEDS
    assert counts.passes["chunk"] >= 0.5 * _SEEDS
    assert counts.passes.keys() >= {"nested", "slides", "release", "pin", "recompute", "fuse"}
    assert counts.passes.keys() >= {"simplify", "order", "stages"}
    assert counts.verdicts["same"] >= 8 * _SEEDS


def _with_no_failure(writer, guards, written=GuardWriter._written):
    with patch.object(type(writer.build), "size", return_value=0):
        return written(writer, guards)


@pytest.mark.slow
def test_guards_that_always_hold_are_caught(monkeypatch):
    """Such a model is right for its sample, and wrong for some other feeds."""
    with monkeypatch.context() as broken:
        broken.setattr(GuardWriter, "_written", _with_no_failure)
        wrong = (each for each in map(trial_of, range(_SEEDS)) if each.verdicts["wrong"])
        caught = next(each for each in wrong if each.verdicts["same"])
    assert "chunk" in caught.applied
    assert not trial_of(caught.seed).fault


def test_a_mask_value_hides_no_difference():
    expected = {"y": np.float32([-1e9, 1, 2])}
    assert difference(expected, {"y": np.float32([-1e9, 1, 2.00001])}) is None
    assert difference(expected, {"y": np.float32([-1e9, 1, 2.01])})


def _original(graph):
    return Original(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {graph}'))


def _verdict(original, delivered, **shapes):
    feeds = {name: np.ones(shape, np.float32) for name, shape in shapes.items()}
    return judge(_original(original), _original(delivered), feeds, lambda _: None)[0]


def test_a_buffer_that_is_reused_by_a_contradicted_name_is_no_wrong_answer():
    head = "g (float[n] x, float[n] z) => (float[] y)"
    direct = head + "{ y = Add(x, z) }"
    reusing = (
        head
        + """{
        a = Neg(x)  b = ReduceMax(a)  c = Mul(z, b)  d = Sub(b, c)  y = Max(d, b)
    }"""
    )
    assert _verdict(direct, reusing, x=1, z=4) == "contrary"


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc fills new memory.")
def test_an_answer_from_unwritten_memory_is_no_wrong_answer():
    head = "g (float[] x, float[] z) => (float[] y)"
    joined = head + "{ both = Concat<axis = 0>(z, x)  y = Sin(both) }"
    other = head + "{ both = Concat<axis = 0>(x, x)  y = Cos(both) }"
    assert _verdict(joined, other, x=(1, 64), z=(1, 0, 3)) == "unstable"
    assert _verdict(joined, other, x=(1, 64), z=(1, 64)) == "wrong"
