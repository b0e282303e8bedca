import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

from examples import transformer
from lowtide import pipeline
from lowtide.contract.options import Options
from lowtide.pipeline.plan_store import FolderStore
from tests import onnx_models
from tests.pipeline.graphs import arena, replay, saved, training

pytestmark = pytest.mark.slow

ENDLESS = {"time_limit": 3000, "iterations": 10**9}


def interrupted(graph, *presses, **options):
    """Each press is the start of the progress message, after its stage, at which it comes."""
    pending = list(presses)

    def press(progress):
        if pending and f"{progress.stage}: {progress.message}".startswith(pending[0]):
            pending.pop(0)
            signal.raise_signal(signal.SIGINT)

    return pipeline.optimize(
        graph,
        graph.with_name("out"),
        Options(**options),
        on_progress=press,
        plans=FolderStore(graph.with_name("plans")),
        interruptible=True,
    )


def test_ctrl_c_at_a_terminal_keeps_a_valid_gain(tmp_path):
    graph = training(120)
    command = [sys.executable, "-m", "lowtide", "optimize", saved(tmp_path, graph), "-o", tmp_path]
    flags = ["--max-overhead", "60%", "--time-limit", "3000"]
    with subprocess.Popen([*command, *flags], stderr=subprocess.PIPE, process_group=0) as job:
        next(line for line in job.stderr if b"The best so far" in line)
        os.killpg(job.pid, signal.SIGINT)
        assert b"Traceback" not in job.stderr.read()
    assert job.returncode == 0
    result, plan = (json.loads((tmp_path / f"{n}.json").read_text()) for n in ("result", "plan"))
    peak, overhead = replay(graph, plan["schedule"])
    assert peak == result["planned"]["after"]["peak_bytes"] < replay(graph)[0] / 2
    assert overhead <= 0.6
    assert arena(plan) >= peak
    assert "interrupted" in result["warnings"][0]


def test_an_interrupted_search_is_not_cached_and_gives_ctrl_c_back(tmp_path):
    handler = signal.getsignal(signal.SIGINT)
    result = interrupted(saved(tmp_path, training(120)), "recompute", **ENDLESS)
    assert result.verification.status == "passed"
    assert not list(tmp_path.glob("plans/*"))
    assert signal.getsignal(signal.SIGINT) is handler


@pytest.mark.parametrize("presses", [["baseline"], ["recompute", "pack"]])
def test_ctrl_c_before_the_search_or_for_a_second_time_keeps_nothing(tmp_path, presses):
    with pytest.raises(KeyboardInterrupt):
        interrupted(saved(tmp_path, training()), *presses, **ENDLESS)
    assert not (tmp_path / "out").exists()


def test_a_measured_rewrite_is_verified_and_no_other_is_tried(tmp_path):
    model = onnx_models.saved(transformer.build(layers=1, dynamic=True), tmp_path)
    sizes = {"dims": {"batch": 4, "sequence": 384}, "freeze_shapes": True}
    result = interrupted(model, "measure: Candidate 1", max_overhead="900%", time_limit=2, **sizes)
    assert [point.verified for point in result.measured_frontier] == [True, True]
    assert result.measured.after.activation_bytes < result.measured.before.activation_bytes / 2
    ids = np.random.default_rng(1).integers(0, 1000, (4, 384))
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    onnx_models.assert_same_answers(model, tmp_path / "out" / "model.onnx", feeds)


def test_a_search_cut_short_is_verified_and_claims_no_floor(tmp_path):
    s = onnx_models.Sketch()
    x = s.input("x", 64, 64)
    model = onnx_models.saved(s.model(s.Tanh(s.Neg(x))), tmp_path)
    result = interrupted(model, "simplify", target="arena")
    assert result.verification.status == "passed"
    (warning,) = result.warnings
    assert "interrupted" in warning
