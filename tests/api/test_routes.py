"""The API with no worker behind it, so that jobs stay queued."""

import hashlib
import random
import re
from dataclasses import replace

import pytest

from tests.api.serving import GRAPH, MULTIPART, assert_problem, serving
from tests.store.fixtures import blob_files

RUN = {"type": "run", "source_job_id": "\0"}
UNFINISHED = b'--b\r\nContent-Disposition: form-data; name="graph"; filename="a"\r\n\r\nabc'


@pytest.mark.parametrize(
    ("route", "sent", "status", "words"),
    [
        ("GET /nowhere", {}, 404, "/docs"),
        ("PUT /v1/optimize", {}, 405, "PUT"),
        ("GET /v1/jobs/%00", {}, 404, "no job"),
        ("GET /v1/jobs/abc/events", {}, 404, "no job"),
        ("GET /v1/jobs/abc/artifacts/plan.csv", {}, 404, "no job"),
        ("GET /v1/graphs/%00", {}, 404, "POST /v1/graphs"),
        ("GET /v1/jobs?limit=0", {}, 422, "limit"),
        ("GET /v1/jobs?cursor=next", {}, 422, "next_cursor"),
        ("POST /v1/jobs", {"json": {}}, 422, "graph_id"),
        ("POST /v1/jobs", {"json": {"graph_id": "0" * 64}}, 404, "POST /v1/graphs"),
        ("POST /v1/jobs", {"json": {"graph_id": "", "options": {"sed": 1}}}, 422, "mean seed"),
        ("POST /v1/jobs", {"json": {"type": "walk", "graph_id": ""}}, 422, "'run'"),
        ("POST /v1/jobs", {"json": {"source_job_id": ""}}, 422, "Only a run job"),
        ("POST /v1/jobs", {"json": RUN}, 404, "no job"),
        ("POST /v1/jobs", {"json": RUN | {"options": {"loopsize": 2}}}, 422, "mean loop_size"),
        ("POST /v1/jobs", {"json": RUN | {"options": {"budget": 2}}}, 422, "no option 'budget'"),
        ("POST /v1/jobs", {"json": RUN | {"options": {"device": "tpu"}}}, 422, "options.device"),
        ("POST /v1/jobs", {"content": b"\xff{"}, 422, "JSON"),
        ("POST /v1/jobs", {"data": {"graph_id": "a"}}, 422, "application/json"),
        ("POST /v1/optimize", {"json": {}}, 422, "multipart/form-data"),
        ("POST /v1/optimize", {"files": {"graph": ("a.onnx", b"")}}, 422, "a.onnx is empty"),
        ("POST /v1/optimize", {"files": {"graph": (None, "a.onnx")}}, 422, "graph=@"),
        ("POST /v1/optimize", {"files": {"grpah": b"x"}}, 422, "mean graph"),
        ("POST /v1/optimize", {"files": {"inputs": b"x"}}, 422, "no file graph"),
        ("POST /v1/optimize", {"files": [*GRAPH.items()] * 2}, 422, "twice"),
        ("POST /v1/optimize", {"files": GRAPH | {"budget": (None, "1")}}, 422, "is an option"),
        ("POST /v1/optimize", {"files": GRAPH | {"options": (None, "{")}}, 422, "not JSON"),
        ("POST /v1/optimize", {"files": GRAPH | {"options": b'{"sed": 1}'}}, 422, "mean seed"),
        ("POST /v1/optimize", {"content": UNFINISHED, "headers": MULTIPART}, 422, "boundary"),
        ("POST /v1/optimize", {"content": b"junk", "headers": MULTIPART}, 422, "multipart"),
    ],
)
def test_a_bad_request_gets_a_problem_and_stores_nothing(api, shared, route, sent, status, words):
    before = blob_files(shared.settings)
    assert_problem(api.request(*route.split(), **sent), status, words)
    assert blob_files(shared.settings) == before


@pytest.mark.parametrize(("collection", "field"), [("graphs", "graph"), ("tensors", "file")])
def test_a_file_is_stored_once_under_its_hash(api, shared, collection, field):
    content, before = random.Random(0).randbytes(9 << 20), set(blob_files(shared.settings))
    for name in ("first.bin", "../../etc/modèle.bin"):
        reply = api.post(f"/v1/{collection}", files={field: (name, content)})
        assert (reply.status_code, reply.json()["id"]) == (201, hashlib.sha256(content).hexdigest())
    [blob] = set(blob_files(shared.settings)) - before
    assert blob.read_bytes() == content
    place = reply.headers["location"]
    assert api.get(place).json()["name"] == "modèle.bin"
    assert [api.delete(place).status_code, api.get(place).status_code] == [204, 404]
    assert not blob.exists()


@pytest.mark.parametrize("size", [1001, 3 << 20])
def test_an_upload_over_the_limit_is_refused(shared, size):
    settings = shared.settings.model_copy(update={"max_upload_size": 1000})
    with serving(replace(shared, settings=settings)) as api:
        reply = api.post("/v1/graphs", files={"graph": bytes(size)})
    assert_problem(reply, 413, "LOWTIDE_MAX_UPLOAD_SIZE")


def test_a_queued_job_holds_its_graph_until_it_is_canceled(api):
    form = {"graph": b"held", "inputs": (None, ""), "options": (None, "")}
    reply = api.post("/v1/optimize", files=form, headers={"prefer": "respond-async, wait=0.1"})
    place, graph = reply.headers["location"], f"/v1/graphs/{reply.json()['graph_id']}"
    assert (reply.status_code, reply.json()["status"]) == (202, "queued")
    assert_problem(api.delete(graph), 409, reply.json()["id"])
    assert_problem(api.delete(place), 409, "Cancel it")
    assert_problem(api.get(f"{place}/artifacts/plan.csv"), 404, "queued")
    assert [api.post(f"{place}/cancel").json()["status"] for _ in range(2)] == ["canceled"] * 2
    assert [api.delete(path).status_code for path in (graph, place, place)] == [204, 204, 404]


def test_a_file_goes_with_its_last_job_or_hold_unless_it_was_sent_to_be_kept(api, shared):
    def discard(job):
        api.post(f"/v1/jobs/{job.json()['id']}/cancel")
        api.delete(f"/v1/jobs/{job.json()['id']}").raise_for_status()

    before, form = set(blob_files(shared.settings)), {"graph": b"brief", "inputs": b"sample"}
    refused = api.post("/v1/optimize", files=form, data={"webhook": "ftp://127.0.0.1"})
    assert (refused.status_code, set(blob_files(shared.settings))) == (422, before)
    job = api.post("/v1/optimize", files=form)
    hold = f"/v1/graphs/{job.json()['graph_id']}/holds/form"
    assert api.put(hold).json()["kept"] is False
    discard(job)
    assert [path.read_bytes() for path in set(blob_files(shared.settings)) - before] == [b"brief"]
    assert [api.delete(hold).status_code, api.put(hold).status_code] == [204, 404]
    assert set(blob_files(shared.settings)) == before

    kept = api.post("/v1/graphs", files={"graph": b"brief"}).json()
    for _ in range(2):
        discard(api.post("/v1/jobs", json={"graph_id": kept["id"]}).raise_for_status())


def test_pages_hold_every_job_once_while_more_arrive(api):
    def submit():
        return api.post("/v1/optimize", files=GRAPH).json()["id"]

    submitted, listed, query = [submit() for _ in range(5)], [], {"limit": 2, "status": "queued"}
    while query.get("cursor", "") is not None:
        page = api.get("/v1/jobs", params=query).json()
        listed += [job["id"] for job in page["items"]]
        query["cursor"] = page["next_cursor"]
        submit()
    assert listed == submitted[::-1]


def test_the_docs_need_no_other_host_and_offer_a_file_picker(api):
    links = re.findall(r'(?:src|href)="([^"]+)"', api.get("/docs").text)
    assert len(links) >= 2
    assert all(re.match("/[^/]", link) and api.get(link).is_success for link in links)
    reply = api.get("/openapi.json")
    document = reply.json()
    named = set(re.findall(r'"#/components/schemas/([^"]+)"', reply.text))
    assert named == set(document["components"]["schemas"])
    form = document["paths"]["/v1/optimize"]["post"]["requestBody"]["content"]
    assert form["multipart/form-data"]["schema"]["properties"]["graph"]["format"] == "binary"
