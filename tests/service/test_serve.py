"""Starting and stopping `lowtide serve`."""

import signal
import socket
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import httpx
import pytest

from lowtide.store.settings import Settings
from tests.service.running import embedded, endless_model, environment, is_gone, serve
from tests.store.servers import eventually

pytestmark = pytest.mark.slow

ENDINGS = [
    (0.5, [signal.SIGTERM], 0),
    (600, [signal.SIGTERM, signal.SIGTERM], 0),
    (600, [signal.SIGKILL], -signal.SIGKILL),
]
"""LOWTIDE_DRAIN_SECONDS, the signals that are sent, and the exit status."""


def test_history_results_and_unfinished_jobs_survive_each_way_of_stopping(tmp_path):
    settings = embedded(tmp_path, drain_seconds=600)
    with serve(settings) as service, ThreadPoolExecutor() as clients:
        with service.held_job(service.worker()) as done:
            events = clients.submit(_read_events, service, done, begun := threading.Event())
            begun.wait()
            unfinished = service.optimize(endless_model(), headers=None)
            service.process.terminate()
            eventually(lambda: _refuses_requests(service))
        assert '"status":"succeeded"' in events.result()
        assert service.process.wait(120) == 0

    for attempt, (drain_seconds, signals, status) in enumerate(ENDINGS, start=1):
        with serve(embedded(tmp_path, drain_seconds=drain_seconds)) as service:
            service.assert_succeeds(done, attempts=1)
            folder = Path(service.job_process(unfinished, attempt).cwd())
            family = service.process.children(recursive=True)
            for number in signals:
                service.process.send_signal(number)
                eventually(lambda: _refuses_requests(service))
            assert service.process.wait(120) == status
            eventually(lambda family=family: all(map(is_gone, family)))
            assert not folder.exists()

    with closing(sqlite3.connect(tmp_path / "lowtide.db")) as database:
        query = "SELECT status, crashes FROM jobs WHERE id = ?"
        assert database.execute(query, [unfinished["id"]]).fetchall() == [("queued", 0)]


def _read_events(service, job, begun):
    with service.api.stream("GET", f"/v1/jobs/{job['id']}/events") as events:
        begun.set()
        return events.read().decode()


def _refuses_requests(service):
    with suppress(httpx.TransportError):
        return not service.api.get("/health/live")
    return True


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
