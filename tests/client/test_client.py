"""The client against a real service, through a proxy where something has to go wrong."""

import json
from hashlib import sha256
from itertools import count
from pathlib import Path

import numpy as np
import onnx
import pytest

import lowtide
from lowtide.client import Client, Job, ServiceError
from tests.client.servers import first, proxy, server  # noqa: F401
from tests.onnx_models import Sketch, session
from tests.pipeline.doubling import doubling_model
from tests.pipeline.graphs import BUFFERS, BUFFERS_PEAK, arena

pytestmark = pytest.mark.slow

_FRESH = count()


@pytest.fixture
def url(server, tmp_path, monkeypatch):  # noqa: F811
    """With a buffers.csv at hand that the server has not seen."""
    monkeypatch.chdir(tmp_path)
    Path("buffers.csv").write_text(f"{BUFFERS}fresh{next(_FRESH)},9,10,1\n")
    return server


@pytest.fixture
def client(url):
    with Client(url) as connected:
        yield connected


def files(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_optimize_reports_downloads_and_uploads_once(url):
    progress = []
    with proxy(url) as (address, seen), Client(address) as client:
        job = client.optimize("buffers.csv", "out", on_progress=progress.append)
        again = client.optimize(Path("buffers.csv"))
    assert isinstance(job, Job)
    assert job.graph_id == sha256(Path("buffers.csv").read_bytes()).hexdigest()
    assert lowtide.Result.model_validate_json(Path("out/result.json").read_text()) == job.result
    assert arena(json.loads(Path("out/plan.json").read_text())) == BUFFERS_PEAK
    assert {path.name for path in Path("out").glob("[!.]*")} == job.artifacts.keys()
    assert {"upload", "pack", "download"} <= {each.stage for each in progress}
    assert again.cached
    assert sum(request.route.startswith("POST /v1/graphs") for request in seen) == 1


def test_a_model_with_external_data_is_optimized_and_run_by_its_plan(client):
    sketch = Sketch()
    hidden = sketch.Relu(sketch.MatMul(sketch.input("x", "batch", 64), sketch.weight(64, 64)))
    model, feeds = sketch.model(hidden), {"x": np.ones((8, 64), np.float32)}
    [expected] = session(model).run(None, feeds)
    onnx.save(model, "m.onnx", save_as_external_data=True, location="weights.bin")

    with pytest.raises(lowtide.BadInput, match="--dim batch=") as refused:
        client.inspect("m.onnx")
    assert refused.value.dimensions == ["batch"]

    # No plan that is made on the spot has this alignment.
    job = client.optimize(
        "m.onnx", "out", inputs=feeds, target="arena", alignment=5000, disable="in_place"
    )
    assert Path("out/model.onnx.data").exists()
    for source in (job, "out"):
        ran = client.run(source, feeds, "y.npz")
        assert ran.result.arena_bytes == job.result.planned.after.arena_bytes > 5000
        np.testing.assert_allclose(np.load("y.npz")[hidden], expected, atol=1e-5)


def test_the_life_of_a_job(client):
    job = client.wait(client.submit("buffers.csv", labels={"team": "a=b"}).id)
    assert [each.id for each in client.jobs(labels={"team": "a=b"})] == [job.id]
    assert not list(client.jobs(created_after=job.created_at))
    assert client.download(job, "some", "plan.csv") == list(Path("some").glob("[!.]*"))
    with pytest.raises(lowtide.BadInput, match=r"Did you mean plan\.csv"):
        client.download(job, "some", "plan.cvs")
    with pytest.raises(ServiceError, match="already succeeded"):
        client.cancel(job)
    client.delete(job)
    client.delete(job)
    with pytest.raises(ServiceError) as gone:
        client.job(job.id)
    assert gone.value.problem().status == 404


def test_a_failed_job_leaves_the_folder_as_it_was(client):
    client.optimize("buffers.csv", "out")
    Path("bad.csv").write_text("id,lower,upper,size\na,0,2,many\n")
    before = files()
    with pytest.raises(lowtide.BadInput, match="many"):
        client.optimize("bad.csv", "out")
    with pytest.raises(lowtide.BadInput, match="this job's input"):
        client.optimize("out/plan.csv", "out")
    assert client.optimize("buffers.csv", "out", dry_run=True).result.dry_run
    assert files() == before


def test_a_submit_whose_reply_is_lost_makes_one_job(url):
    lose_reply = first("POST /v1/jobs", lambda request: request.forward(), times=2)
    with proxy(url, lose_reply) as (address, seen), Client(address) as client:
        job = client.optimize("buffers.csv")
        assert [each.id for each in client.jobs(graph_id=job.graph_id)] == [job.id]
    assert [request.route for request in seen].count("POST /v1/jobs") == 3


def test_an_upload_that_expires_before_its_submit_is_sent_again(url):
    def expire(request):
        request.server.upstream.delete(f"/v1/graphs/{json.loads(request.body)['graph_id']}")

    with proxy(url, first("POST /v1/jobs", expire)) as (address, seen), Client(address) as client:
        assert client.optimize("buffers.csv").status == "succeeded"
    assert sum(request.route.startswith("POST /v1/graphs") for request in seen) == 2


def test_a_broken_event_stream_is_resumed_with_nothing_lost_or_repeated(url):
    streams, progress = [], []

    def cut(request):
        streams.append(stream := request.forward().content)
        kind = {"content-type": "text/event-stream"}
        return request.answer(200, stream, kind, sent_bytes=stream.index(b'"pack"'))

    with proxy(url, first("/events", cut)) as (address, seen), Client(address) as client:
        client.wait(client.submit("buffers.csv"), on_progress=progress.append)
    event = [json.loads(line[5:]) for line in streams[0].splitlines() if line.startswith(b"data:")]
    assert [each.model_dump() for each in progress] == [each for each in event if "stage" in each]
    assert int(seen[-1].headers["last-event-id"]) > 0


def test_a_download_that_breaks_off_is_repeated_or_leaves_nothing(url):
    def cut(request):
        return request.answer(200, request.forward().content, sent_bytes=100)

    with proxy(url, first("report.html", cut)) as (address, _), Client(address) as client:
        job = client.optimize("buffers.csv", "out")
    assert Path("out/report.html").read_text().rstrip().endswith("</html>")

    cut_once, before = first("report.html", cut), files()

    def cut_then_refuse(request):
        return cut_once(request) or ("report.html" in request.route and request.answer(500))

    with (
        proxy(url, cut_then_refuse) as (address, _),
        Client(address) as client,
        pytest.raises(ServiceError),
    ):
        client.download(job, "other")
    assert files() == before


@pytest.mark.parametrize("name", ["../escaped", "..", "a/b", "a\\b", ""])
def test_an_artifact_stays_in_its_folder(client, url, name):
    job = client.optimize("buffers.csv")
    forged = job.model_copy(update={"artifacts": {name: ""}}).model_dump_json().encode()
    before = files()
    with (
        proxy(fault=lambda request: request.answer(200, forged)) as (address, _),
        Client(address) as deceived,
        pytest.raises(ServiceError, match="no plain file name"),
    ):
        deceived.download(job, "deep/out")
    assert files() == before


def test_a_users_model_is_refused_before_anything_is_sent(url):
    Path("sent.onnx").write_bytes(doubling_model())
    Path("model.onnx").write_text("the user's")
    before = files()
    with proxy(url) as (address, seen), Client(address) as client:
        with pytest.raises(lowtide.BadInput, match=r"overwrite model\.onnx"):
            client.optimize("sent.onnx", ".")
        assert (seen, files()) == ([], before)
        client.optimize("buffers.csv", ".")
    assert Path("model.onnx").read_text() == "the user's"


def test_downloads_and_local_jobs_replace_each_others_files_and_no_others(client):
    job = client.optimize("buffers.csv")
    client.download(job, "out", "plan.csv")
    lowtide.optimize("buffers.csv", "out", dump=True)
    client.download(job, "out")
    assert {path.name for path in Path("out").glob("[!.]*")} == job.artifacts.keys()
    Path("out/plan.csv").write_text("edited")
    client.download(job, "out", "report.html")
    before = files()
    for names in ((), ("plan.csv",)):
        with pytest.raises(lowtide.BadInput, match=r"out/plan\.csv, which has changed"):
            client.download(job, "out", *names)
    assert files() == before
