"""Rewritten models answer as their originals do. `python -m tests.fuzz.jobs` tries more seeds."""

import numpy as np
import pytest

from lowtide.passes.release import wrapping
from tests.fuzz.jobs.campaign import Counts, trial_of, trials
from tests.fuzz.jobs.oracle import difference

_SEEDS = 100


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, 4 * _SEEDS, _SEEDS))
def test_no_job_delivers_a_wrong_model(first):
    counts = Counts()
    for trial in trials(range(first, first + _SEEDS)):
        counts.add(trial)
    assert not counts.failures, "\n".join(map(str, counts.failures))
    assert counts.rewritten >= 0.85 * _SEEDS
    assert counts.passes["chunk"] >= 0.5 * _SEEDS
    assert counts.passes.keys() >= {"nested", "release", "pin", "recompute", "fuse", "stages"}
    assert counts.verdicts["same"] >= 8 * _SEEDS


@pytest.mark.slow
def test_a_pass_that_is_wrong_only_away_from_the_sample_is_caught(monkeypatch):
    def keep_four_examples(branch, zero, inputs, before):
        uses, writer = list(inputs[0].uses()), zero.writer.apart()
        kept = writer.op("Slice", inputs[0], np.array([0]), np.array([4]), np.array([0]))
        branch.insert_before(before, writer.nodes)
        for node, position in uses:
            node.replace_input_with(position, kept.value)

    with monkeypatch.context() as broken:
        broken.setattr(wrapping, "hide_inputs", keep_four_examples)
        wrong = (each for each in map(trial_of, range(_SEEDS)) if each.verdicts["wrong"])
        caught = next(each for each in wrong if each.verdicts["same"])
    assert "release" in caught.applied
    assert not trial_of(caught.seed).fault


def test_a_mask_value_hides_no_difference():
    expected = {"y": np.float32([-1e9, 1, 2])}
    assert difference(expected, {"y": np.float32([-1e9, 1, 2.00001])}) is None
    assert difference(expected, {"y": np.float32([-1e9, 1, 2.01])})
