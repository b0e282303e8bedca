"""Rewritten models answer as their originals do. `python -m tests.fuzz.jobs` tries more seeds."""

import numpy as np
import pytest

from lowtide.passes.chunk.guards import GuardWriter
from tests.fuzz.jobs.campaign import Counts, trial_of, trials
from tests.fuzz.jobs.oracle import difference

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


@pytest.mark.slow
def test_guards_that_always_hold_are_caught(monkeypatch):
    """Such a model is right for its sample, and wrong for some other feeds."""
    with monkeypatch.context() as broken:
        broken.setattr(GuardWriter, "_size", lambda *_: 0)
        wrong = (each for each in map(trial_of, range(_SEEDS)) if each.verdicts["wrong"])
        caught = next(each for each in wrong if each.verdicts["same"])
    assert "chunk" in caught.applied
    assert not trial_of(caught.seed).fault


def test_a_mask_value_hides_no_difference():
    expected = {"y": np.float32([-1e9, 1, 2])}
    assert difference(expected, {"y": np.float32([-1e9, 1, 2.00001])}) is None
    assert difference(expected, {"y": np.float32([-1e9, 1, 2.01])})
