"""A real service on the data that the first release left: its queue, its models and its session."""

import io
from functools import partial

import numpy as np
import onnxruntime
import pytest

from tests.api.keyed import bearer
from tests.releases.snapshots import KEY, RELEASES, STEPS, recorded_replies, restore
from tests.service.running import WAIT, serve

pytestmark = pytest.mark.slow

REPLIES = recorded_replies(RELEASES[0])
JOBS = REPLIES["/v1/jobs"]["items"]


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with serve(restore(RELEASES[0], tmp_path_factory.mktemp("data"))) as service:
        service.api.headers.update(bearer(KEY))
        yield service


def call(service, url, route, **body):
    return service.api.post(f"{url}/{route}", json=body, headers=WAIT)


def test_a_job_that_was_queued_runs(service):
    [queued] = (job for job in JOBS if job["status"] == "queued")
    service.assert_succeeds(queued, attempts=1)


def test_a_model_that_was_optimized_runs_by_its_plan(service):
    [run] = (job for job in JOBS if job["type"] == "run")
    work = {name: run[name] for name in ("type", "source_job_id", "inputs_id")}
    job = call(service, "/v1", "jobs", **work, options={"check": True}).json()
    assert (job["cached"], job["result"]["scalars"]) == (False, {"/sum/0": [12]})


def test_the_cache_serves_none_of_its_results(service):
    [hit] = (job for job in JOBS if job["cached"])
    work = {name: hit[name] for name in ("type", "graph_id", "options")}
    assert [call(service, "/v1", "jobs", **work).json()["cached"] for _ in "12"] == [False, True]


def test_a_refused_call_leaves_a_session_as_it_was(service):
    url = f"/v1/sessions/{service.api.post('/v1/sessions').json()['id']}"
    post = partial(call, service, url)
    assert post("evaluate", steps=STEPS).json()["result"]["ran"] == ["n", "y"]
    before = service.api.get(url).json()
    bad = [{"op": "Abs", "inputs": ["x"]}, {"op": "MatMul", "inputs": ["x", "x"]}]
    refused = post("evaluate", steps=bad)
    assert refused.status_code == 422
    assert refused.json()["detail"].startswith("steps.1: MatMul(x: FLOAT[1, 2]")
    after = service.api.get(url).json()
    assert (after["version"], after["log"]) == (1, before["log"])
    at_once = post(
        "evaluate", steps=[{"op": "set", "values": {"x": {"data": [[1, 1]]}}}], fetch=["y"]
    )
    assert at_once.json()["result"]["values"]["y"]["data"] == [[-4]]
    assert post("evaluate", steps=[{"op": "set"}]).status_code == 422
    assert post("evaluate", fetch=["x" * (5 << 20)]).status_code == 413
    assert service.api.delete(url).status_code == 204


def test_a_session_goes_on_from_its_log_and_ends_as_a_model(service):
    [url] = (path for path in REPLIES if path.startswith("/v1/sessions/"))
    post = partial(call, service, url)
    change = {"op": "set", "name": "x", "value": {"data": [[1, 1]]}}
    job = post("evaluate", steps=[change], fetch=["y"]).json()
    assert (job["result"]["ran"], job["result"]["values"]["y"]["data"]) == (["n", "y"], [[-4]])
    assert np.load(io.BytesIO(service.api.get(job["artifacts"]["values.npz"]).content))["y"] == -4
    for route, more in (("export", {}), ("optimize", {"options": {"time_limit": 5}})):
        job = post(route, outputs=["y"], **more).json()
        model = service.api.get(job["artifacts"]["model.onnx"]).content
        feeds = {"x": np.array([[2, 1]], np.float32)}
        assert onnxruntime.InferenceSession(model).run(["y"], feeds)[0] == -5
    assert (job["type"], job["result"]["kind"]) == ("optimize", "onnx")
    *_, listed = service.api.get("/v1/sessions").json()["items"]
    assert (url.endswith(listed["id"]), listed["version"], "log" in listed) == (True, 2, False)
    assert service.api.delete(url).status_code == 204
    assert post("evaluate").status_code == 404
