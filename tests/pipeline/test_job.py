import json
import os
import re
import signal
import subprocess
import sys
import threading
from queue import SimpleQueue
from types import SimpleNamespace

import numpy as np
import pytest

from examples import transformer
from lowtide import pipeline
from lowtide.contract.options import Options
from lowtide.pipeline.job import Job
from lowtide.pipeline.plan_store import FolderStore
from tests import onnx_models
from tests.pipeline.graphs import arena, replay, saved, training

ENDLESS = {"time_limit": 3000, "iterations": 10**9}


def test_only_searching_uses_the_limit_and_what_is_left_carries_over(tmp_path, monkeypatch):
    now = SimpleNamespace(seconds=100.0)
    monkeypatch.setattr("lowtide.pipeline.job.time", SimpleNamespace(monotonic=lambda: now.seconds))
    job = Job(Options(time_limit=10), tmp_path, tmp_path)
    with job.searching() as effort:
        assert effort.deadline.moment == 110
        now.seconds += 2
    now.seconds += 60
    with job.searching() as effort:
        assert effort.deadline.moment == now.seconds + 8
        now.seconds += 9
    assert job.search_seconds_left == 0


@pytest.mark.parametrize(("seconds", "is_warned"), [(0.001, True), (600, False)])
def test_a_search_that_runs_out_of_time_says_so(tmp_path, seconds, is_warned):
    graph = saved(tmp_path, training(40 if is_warned else 3))
    result = pipeline.optimize(graph, tmp_path / "out", Options(time_limit=seconds))
    assert any("higher time_limit" in warning for warning in result.warnings) is is_warned
    assert result.verification.status == "passed"


def test_a_silent_stage_is_reported_again_and_again_until_the_job_ends(tmp_path, monkeypatch):
    monkeypatch.setattr("lowtide.pipeline.job.MOST_SILENT_SECONDS", 0.01)
    heard = SimpleQueue()
    job = Job(Options(), tmp_path, tmp_path, on_progress=heard.put)
    job.ahead = "writing"
    with job.stage("chunk"), job.heartbeat():
        _, *beats = (heard.get(timeout=30) for _ in range(3))
    assert {beat.stage for beat in beats} == {"chunk"}
    assert all(re.fullmatch(r"Still working after \d+ s. Next: writing.", b.message) for b in beats)
    assert "heartbeat" not in {thread.name for thread in threading.enumerate()}


def test_a_job_that_is_not_silent_for_long_has_no_heartbeat(tmp_path):
    heard = []
    with Job(Options(), tmp_path, tmp_path, on_progress=heard.append).heartbeat():
        pass
    assert heard == []


@pytest.mark.parametrize(("given", "threads"), [({}, 6), ({"cores": 3}, 3), ({"threads": 2}, 2)])
def test_threads_default_to_the_cores(tmp_path, monkeypatch, given, threads):
    monkeypatch.setattr("lowtide.pipeline.job.usable_cores", lambda: 6)
    assert Job(Options(**given), tmp_path, tmp_path).threads == threads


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


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_measured_rewrite_is_verified_and_no_other_is_tried(tmp_path):
    model = onnx_models.saved(transformer.build(layers=1, dynamic=True), tmp_path)
    sizes = {"dims": {"batch": 4, "sequence": 384}, "freeze_shapes": True}
    result = interrupted(model, "estimate: Candidate 1", max_overhead="900%", time_limit=2, **sizes)
    assert [point.verified for point in result.measured_frontier] == [True, True]
    assert result.measured.after.activation_bytes < result.measured.before.activation_bytes / 2
    ids = np.random.default_rng(1).integers(0, 1000, (4, 384))
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    onnx_models.assert_same_answers(model, tmp_path / "out" / "model.onnx", feeds)


@pytest.mark.slow
def test_a_search_cut_short_is_verified_and_claims_no_floor(tmp_path):
    s = onnx_models.Sketch()
    x = s.input("x", 64, 64)
    model = onnx_models.saved(s.model(s.Tanh(s.Neg(x))), tmp_path)
    result = interrupted(model, "simplify", target="arena")
    assert result.verification.status == "passed"
    (warning,) = result.warnings
    assert "interrupted" in warning
