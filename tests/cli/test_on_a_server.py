"""`--server` and `lowtide jobs`, and the examples, which share their server."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from lowtide.client import Client
from tests.cli.test_engine import run  # noqa: F401
from tests.client.servers import server  # noqa: F401
from tests.onnx_models import assert_same_answers
from tests.pipeline.doubling import doubling_model
from tests.pipeline.graphs import BUFFERS_PEAK, arena
from tests.pipeline.onnx.test_process import FEEDS, heavy
from tests.programs import needs
from tests.service.running import endless_model

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def url(server):  # noqa: F811
    return server


@pytest.fixture
def command(run):  # noqa: F811
    Path("m.onnx").write_bytes(doubling_model())
    Path("bad.csv").write_text("id,lower,upper,size\na,0,2,many\n")
    np.savez("x.npz", x=np.float32([1, 2, 3]))
    return run


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("optimize graph.json -o out --no-cache", 0),
        ("optimize buffers.csv -o out --no-cache --budget 10", 3),
        ("optimize graph.json --dry-run", 0),
        ("optimize graph.json", 2),
        ("optimize bad.csv -o out --json", 2),
        ("inspect graph.json", 0),
        ("inspect absent.csv --json", 2),
        ("run m.onnx --inputs x.npz -o x.npz --json", 2),
    ],
)
def test_a_command_answers_as_it_does_in_this_process(command, url, line, status):
    there, artifacts = command(f"{line} --server {url}"), set(Path().glob("out/*"))
    here = command(line.replace("-o out", "-o ./out"))
    assert there[:2] == here[:2]
    assert (there[0], artifacts) == (status, set(Path().glob("out/*")))


def test_run(command, url):
    line = f"run m.onnx --inputs x.npz -o y.npz --loop-size 2 --feed-back file=x --server {url}"
    status, out, err = command(f"{line} --json")
    assert (status, json.loads(out)["steps"], err) == (0, 2, "")
    assert np.load("y.npz")["file"].tolist() == [4, 8, 12]


def test_jobs_are_listed_shown_and_downloaded(command, url, monkeypatch):
    with Client(url) as client:
        failed = client.submit("bad.csv", labels={"suite": "jobs"})
        job = client.wait(client.submit("buffers.csv", labels={"suite": "jobs"}, cache=False))
    for line in (
        f"jobs --server {url} --json --label suite=jobs",
        f"jobs --server {url} --json --label suite=jobs list",
        f"jobs --server nonsense list --label suite=jobs --json --server {url}",
    ):
        assert [each["id"] for each in json.loads(command(line)[1])["items"]] == [job.id, failed.id]

    monkeypatch.setenv("LOWTIDE_SERVER", url)
    _, out, err = command("jobs --limit 1")
    assert out.splitlines()[1].split()[:3] == [job.id, "optimize", "succeeded"]
    assert "--limit" in err
    assert "Arena (planned)" in command(f"jobs show {job.id}")[1]
    assert "many" in command(f"jobs show {failed.id}")[1]
    assert command(f"jobs download {job.id}")[0] == 0
    assert {path.name for path in Path(job.id).glob("[!.]*")} == job.artifacts.keys()
    _, out, _ = command(f"jobs --json download {job.id} plan.csv -o one")
    assert json.loads(out) == {"files": ["one/plan.csv"]}
    for line in (f"download {failed.id}", f"cancel {job.id}", "show absent"):
        assert command(f"jobs {line}")[:2] == (2, "")


def test_ctrl_c_cancels_the_job_and_says_so(command, url):
    Path("endless.onnx").write_bytes(endless_model())
    words = ["-X", "importtime", "-m", "lowtide", "optimize", "endless.onnx", "-o", "out"]
    with subprocess.Popen(
        [sys.executable, *words, "--server", url],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        imported = set()
        while (line := process.stderr.readline()).startswith("import time") or " upload " in line:
            imported.add(line.rpartition("|")[2].strip())
        process.send_signal(signal.SIGINT)
        said = process.stderr.read()
    job_id = line.split()[3]
    assert process.returncode == 130
    assert f"Canceled job {job_id}" in said
    assert not Path("out").exists()
    assert "httpx" in imported
    assert not imported & {"numba", "onnx", "onnxruntime", "lowtide.pipeline"}
    assert (
        json.loads(command(f"jobs show {job_id} --server {url} --json")[1])["status"] == "canceled"
    )
    assert command(f"jobs cancel {job_id} --server {url}")[1] == f"Job {job_id} is canceled.\n"


def example(url, *words):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"LOWTIDE_SERVER": url, "PATH": path, "no_proxy": "127.0.0.1"}
    return subprocess.run(words, env=environment, capture_output=True, text=True)


@pytest.mark.usefixtures("command")
@pytest.mark.parametrize(
    "script",
    [
        pytest.param([EXAMPLES / "optimize.sh"], marks=needs("curl", "jq")),
        [sys.executable, EXAMPLES / "optimize.py"],
    ],
    ids=["curl", "python"],
)
def test_the_examples_that_optimize(url, script):
    ended = example(url, *script, "buffers.csv", "out")
    assert f"-> {BUFFERS_PEAK} bytes" in ended.stdout, ended.stderr
    assert arena(json.loads(Path("out/plan.json").read_text())) == BUFFERS_PEAK
    failed = example(url, *script, "bad.csv", "out")
    assert failed.returncode == 1
    assert "many" in failed.stderr
    Path("out/plan.csv").write_text("edited")
    assert "out/plan.csv" in example(url, *script, "buffers.csv", "out").stderr
    assert Path("out/plan.csv").read_text() == "edited"


def test_the_weights_file_of_a_whole_process_arrives_by_every_way(command, url):
    Path("heavy.onnx").write_bytes((model := heavy()).SerializeToString())
    assert command(f"optimize heavy.onnx -o command --memory process --server {url}")[0] == 0
    with Client(url) as client:
        job = client.optimize("heavy.onnx", "client", memory="process")
    assert job.cached
    assert command(f"jobs download {job.id} -o download --server {url}")[0] == 0
    ended = example(url, sys.executable, EXAMPLES / "optimize.py", "heavy.onnx", "example")
    assert "Keep model.onnx.data beside" in ended.stdout, ended.stderr
    for folder in map(Path, ("command", "client", "download", "example")):
        assert (folder / "model.onnx.data").stat().st_size > model.ByteSize() // 2
        assert_same_answers(model, folder / "model.onnx", FEEDS)


@pytest.mark.usefixtures("command")
@pytest.mark.parametrize(
    ("budget", "status", "said"), [(BUFFERS_PEAK, 0, "fits"), (BUFFERS_PEAK - 1, 3, "does not fit")]
)
def test_the_ci_step_fails_past_the_budget(url, budget, status, said):
    ended = example(url, EXAMPLES / "check_budget.sh", "buffers.csv", str(budget), "--server", url)
    assert ended.returncode == status
    assert f"buffers.csv {said} in {budget}" in ended.stdout + ended.stderr
    assert Path("lowtide-out/report.html").exists()
