"""Models that never end, or never stop growing, on a service with tight limits."""

import io
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx.parser
import psutil
import pytest

from lowtide.contract.errors import OutOfMemory
from lowtide.store.backends import open_backends
from lowtide_migrations import migrate
from lowtide_workers.job.supervisor import _Monitor
from lowtide_workers.limits import Limits
from lowtide_workers.shutdown import Stop
from lowtide_workers.worker import Worker
from tests.api.serving import serving
from tests.service.running import BUFFERS, WAIT, Service, embedded, endless_model
from tests.store.servers import eventually


def greedy_model():
    """Its value doubles on each trip, so no shape gives it away beforehand."""
    return onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 18]>
        greedy (float[64] x) => (float[n] y) <int64 trips = {26}, bool go = {1}> {
            y = Loop(trips, go, x) <
                body = step (int64 i, bool on, float[m] a) => (bool again, float[k] b) {
                    again = Identity(on)
                    b = Concat<axis = 0>(a, a)
                }
            >
        }""").SerializeToString()


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    return embedded(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="module")
def service(settings):
    """The API and the worker are threads, so that a test can change their limits."""
    with open_backends(settings) as backends, ThreadPoolExecutor() as threads:
        migrate(backends.database)
        threads.submit(Worker(backends, stop := Stop(drain_seconds=0)).run)
        try:
            with serving(backends) as api:
                api.timeout = 300
                yield Service(None, api)
        finally:
            stop.now()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "limit", "variable"),
    [
        (endless_model, {"job_seconds": 1}, "LOWTIDE_JOB_SECONDS"),
        (greedy_model, {"job_memory": 600 << 20}, "LOWTIDE_JOB_MEMORY"),
    ],
)
def test_a_job_past_a_limit_fails_once_and_the_next_one_runs(
    settings, service, monkeypatch, model, limit, variable
):
    for name, value in limit.items():
        monkeypatch.setitem(vars(settings), name, value)
    np.savez(inputs := io.BytesIO(), x=np.ones(64, np.float32))
    graph = service.api.post("/v1/graphs", files={"graph": model()}).json()
    tensors = service.api.post("/v1/tensors", files={"t": inputs.getvalue()}).json()
    files = {"graph_id": graph["id"], "inputs_id": tensors["id"]}
    run, optimized = (
        service.api.post("/v1/jobs", json=work | files, headers=WAIT).json()
        for work in ({"type": "run"}, {"options": {"time_limit": 0.5}})
    )
    assert service.optimize(BUFFERS, '{"cache": false}')["status"] == "succeeded"
    for job in (run, optimized):
        assert (job["status"], job["attempts"]) == ("failed", 1)
        assert variable in job["error"]["detail"]


@pytest.mark.slow
def test_an_inspection_runs_beside_a_job_and_gives_way_to_it(settings, service, monkeypatch):
    def inspect(seed, **sent):
        work = {"type": "inspect", "graph_id": graph["id"], "options": {"seed": seed}}
        return service.api.post("/v1/jobs", json=work, **sent).json()

    graph = service.api.post("/v1/graphs", files={"graph": BUFFERS}).json()
    search = service.optimize(endless_model(), headers=None)
    eventually(lambda: service.job(search)["progress"])
    assert inspect(1, headers=WAIT)["result"]["peak_bytes"] == 96

    with monkeypatch.context() as patch:
        patch.setitem(vars(settings), "job_memory", 1)
        crowded = inspect(2)
        gave_way = {"status": "queued", "attempts": 1}.items()
        eventually(lambda: gave_way <= service.job(crowded).items())
    assert {"status": "running", "attempts": 1}.items() <= service.job(search).items()
    service.api.post(f"/v1/jobs/{search['id']}/cancel")
    assert service.job(crowded, WAIT)["result"]["peak_bytes"] == 96


def test_a_guest_answers_for_its_hosts_memory_too():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as guest:
        alone = Limits(memory_bytes=psutil.Process().memory_info().rss // 2, seconds=60)
        _Monitor(guest.pid, alone).enforce()
        with pytest.raises(OutOfMemory):
            _Monitor(guest.pid, alone.model_copy(update={"host_pid": os.getpid()})).enforce()


def test_a_large_job_is_stopped_before_its_machine_runs_out():
    limits = Limits(memory_bytes=64 << 30, seconds=60)
    limits.enforce(8 << 30, 1, room_bytes=lambda: 1 << 30)
    limits.enforce(100 << 20, 1, room_bytes=lambda: 0)
    with pytest.raises(OutOfMemory, match="machine"):
        limits.enforce(8 << 30, 1, room_bytes=lambda: 10 << 20)
    limits.enforce(8 << 30, 1, room_bytes=lambda: 200 << 20)
    with pytest.raises(OutOfMemory, match="machine"):
        limits.model_copy(update={"host_pid": 1}).enforce(8 << 30, 1, lambda: 200 << 20)
