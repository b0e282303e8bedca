"""Starting and stopping `lowtide serve`."""

import signal
import socket
import subprocess
import sys

import pytest

from lowtide.store.settings import Settings
from tests.service.running import BUFFERS, WAIT, environment, is_gone, serve
from tests.store.servers import eventually

pytestmark = pytest.mark.slow


def test_history_results_and_unfinished_jobs_survive_a_restart(settings):
    with serve(settings) as service:
        done = service.optimize(BUFFERS)
        plan = service.api.get(done["artifacts"]["plan.csv"]).content
        unfinished = service.start_endless_job()
        family = service.process.children(recursive=True)
        with service.api.stream("GET", f"/v1/jobs/{unfinished['id']}/events") as events:
            service.process.send_signal(signal.SIGINT)
            events.read()
        assert service.process.wait(120) == 0
        eventually(lambda: all(map(is_gone, family)))

    with serve(settings) as service:
        second, first = service.api.get("/v1/jobs").json()["items"]
        assert (first["id"], first["result"]) == (done["id"], done["result"])
        assert service.api.get(first["artifacts"]["plan.csv"]).content == plan
        assert service.optimize(BUFFERS)["cached"]
        service.job_process(second, attempt=2)
        family = service.process.children(recursive=True)
        service.process.kill()
        eventually(lambda: all(map(is_gone, family)))


def test_a_worker_started_later_takes_what_is_queued(settings):
    command = [sys.executable, "-m", "lowtide", "worker"]
    with serve(settings, "--workers", "0") as service:
        job = service.optimize(BUFFERS, headers=None)
        assert (job["status"], service.process.children()) == ("queued", [])
        with subprocess.Popen(command, env=environment(settings)) as worker:
            try:
                assert service.job(job, WAIT)["status"] == "succeeded"
            finally:
                worker.terminate()
    assert (worker.returncode, service.process.returncode) == (0, 0)


def test_a_gpu_worker_without_a_gpu_says_so(tmp_path):
    command = [sys.executable, "-m", "lowtide", "worker", "--device", "cuda"]
    variables = environment(Settings(data_dir=tmp_path)) | {"CUDA_VISIBLE_DEVICES": ""}
    ended = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=120)
    assert ended.returncode == 2
    assert "CuPy" in ended.stderr
    assert "Traceback" not in ended.stderr


def test_a_port_in_use_is_bad_input(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        command = [sys.executable, "-m", "lowtide", "serve", "--port", str(taken.getsockname()[1])]
        variables = environment(Settings(data_dir=tmp_path))
        ended = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=120)
    assert ended.returncode == 2
    assert "already in use" in ended.stderr
    assert "Traceback" not in ended.stderr
