"""From upload to result through a real service, which these tests share."""

import csv
import io
import json

import numpy as np
import onnx.parser
import onnxruntime
import pytest

from tests.pipeline.doubling import doubling_model
from tests.service.running import BUFFERS, WAIT, serve

# The other tests of a whole service are on the embedded set-up.
pytestmark = [
    pytest.mark.slow,
    pytest.mark.parametrize("fresh_settings", ["postgres-redis"], indirect=True, scope="session"),
]


@pytest.fixture(scope="module")
def service(fresh_settings):
    with fresh_settings() as settings, serve(settings) as service:
        yield service


def test_a_model_comes_back_with_the_same_answers_and_then_from_the_cache(service):
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 18]>
        gate (float[batch, 32] x) => (float[batch, 32] y) {
            t = Tanh(x)
            y = Mul(t, x)
        }""").SerializeToString()
    x, sample = np.random.default_rng(0).standard_normal((4, 32), np.float32), io.BytesIO()
    np.savez(sample, x=x)
    form = {"graph": ("gate.onnx", model), "inputs": ("sample.npz", sample.getvalue())}

    assert service.optimize(model)["error"]["dimensions"] == ["batch"]
    job = service.api.post("/v1/optimize", files=form, headers=WAIT).json()
    assert (job["status"], job["cached"], job["error"]) == ("succeeded", False, None)
    assert job["result"]["graph_hash"] == job["graph_id"]
    assert service.api.get(job["artifacts"]["result.json"]).json() == job["result"]
    optimized = service.api.get(job["artifacts"]["model.onnx"]).content
    [y] = onnxruntime.InferenceSession(optimized).run(None, {"x": x})
    np.testing.assert_allclose(y, np.tanh(x) * x, atol=1e-5)

    reply = service.api.post("/v1/optimize", files=form)
    again = reply.json()
    assert (reply.status_code, again["cached"], again["attempts"]) == (200, True, 0)
    assert again["result"] == job["result"]
    assert service.api.get(again["artifacts"]["model.onnx"]).content == optimized
    assert service.api.post(f"/v1/jobs/{job['id']}/cancel").status_code == 409


def test_an_upload_and_an_optimized_model_run_in_a_loop(service):
    x, inputs = np.float32([1, 2, 3]), io.BytesIO()
    np.savez(inputs, x=x)
    inputs_id = service.api.post("/v1/tensors", files={"file": inputs.getvalue()}).json()["id"]
    optimized = service.optimize(doubling_model(), '{"target": "arena", "time_limit": 1}')
    options = {"loop_size": 3, "feed_back": {"file": "x"}}
    work = {"type": "run", "inputs_id": inputs_id, "options": options}

    for graph in ({"graph_id": optimized["graph_id"]}, {"source_job_id": optimized["id"]}):
        job = service.api.post("/v1/jobs", json=work | graph, headers=WAIT).json()
        assert (job["error"], job["cached"], job["result"]["steps"]) == (None, False, 3)
        assert job["result"]["scalars"] == {"/sum/0": [12, 24, 48]}
        outputs = np.load(io.BytesIO(service.api.get(job["artifacts"]["outputs.npz"]).content))
        np.testing.assert_array_equal(outputs["file"], 8 * x)
        again = service.api.post("/v1/jobs", json=work | graph).json()
        assert (again["cached"], again["result"]) == (True, job["result"])

    refusal = service.api.post("/v1/jobs", json=work | graph | {"options": {"device": "cuda"}})
    assert (refusal.status_code, refusal.json()["type"]) == (409, "urn:lowtide:no-gpu-worker")


def test_an_uploaded_graph_is_inspected_while_the_only_worker_is_busy(service):
    search = service.start_endless_job()
    graph = service.api.post("/v1/graphs", files={"graph": BUFFERS}).json()
    work = {"type": "inspect", "graph_id": graph["id"]}
    job = service.api.post("/v1/jobs", json=work, headers=WAIT).json()
    assert (job["result"]["peak_bytes"], job["artifacts"]) == (96, {})
    assert service.api.post(f"/v1/jobs/{search['id']}/cancel").json()["attempts"] == 1


def test_the_event_stream_follows_a_job_to_its_end(service):
    job = service.optimize(BUFFERS, '{"seed": 1}', headers=None)
    reply = service.api.get(f"/v1/jobs/{job['id']}/events")
    assert reply.headers["content-type"].startswith("text/event-stream")
    blocks = [block for block in reply.text.strip().split("\n\n") if not block.startswith(":")]
    events = [dict(line.split(": ", 1) for line in block.splitlines()) for block in blocks]
    progress = [event for event in events if event["event"] == "progress"]
    assert "pack" in [json.loads(event["data"])["stage"] for event in progress]
    ids = [int(event["id"]) for event in progress]
    assert ids == sorted(set(ids))
    assert json.loads(events[-1]["data"]) == service.job(job)
    assert service.job(job)["status"] == "succeeded"


def test_after_bad_input_the_worker_takes_the_next_job(service):
    bad = service.optimize(b"\x00\xff garbage" * 50)
    assert (bad["status"], bad["error"]["status"], bad["attempts"]) == ("failed", 422, 1)
    good = service.optimize(BUFFERS, '{"seed": 2}')
    rows = csv.DictReader(io.StringIO(service.api.get(good["artifacts"]["plan.csv"]).text))
    assert max(int(row["offset"]) + int(row["size"]) for row in rows) == 96


def test_a_renamed_graph_reuses_the_search(service):
    first, second = (
        service.optimize(graph, '{"seed": 3}') for graph in (BUFFERS, BUFFERS.replace(b"c,", b"z,"))
    )
    assert (first["result"]["plan_reused"], second["result"]["plan_reused"]) == (False, True)
    assert "\nz," in service.api.get(second["artifacts"]["plan.csv"]).text
