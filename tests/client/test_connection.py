"""Servers that are absent, foreign, busy or restarting. None has a worker, so jobs stay queued."""

import socket
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from time import monotonic

import pytest

from lowtide import BadInput
from lowtide.client import Client, ServiceError
from tests.api.keyed import embedded_api
from tests.client.servers import first, proxy
from tests.store.servers import eventually

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with embedded_api(tmp_path_factory.mktemp("api")) as (_, api):
        yield str(api.base_url)


@pytest.fixture
def graph(tmp_path):
    (file := tmp_path / 'a "graph"\n\udcff').write_bytes(b"a graph")
    return file


@pytest.mark.parametrize("status", [200, 404])
def test_the_key_is_a_bearer_token_and_a_foreign_reply_is_named(graph, status):
    with (
        proxy(fault=lambda request: request.answer(status, b"<html>Hello</html>")) as (url, seen),
        Client(url, api_key="secret\n") as client,
        pytest.raises(ServiceError, match=f"answered {status}, but not as lowtide does"),
    ):
        client.submit(graph)
    assert [request.headers["authorization"] for request in seen] == ["Bearer secret"]


def test_an_address_that_never_answered_gets_little_patience(graph):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address, started = f"http://127.0.0.1:{deaf.getsockname()[1]}", monotonic()
        with Client(address) as client, pytest.raises(ServiceError, match="lowtide serve"):
            client.submit(graph)
    assert monotonic() - started < 30


@pytest.mark.parametrize(
    "address",
    ["", "localhost:8000", "http://", "http://host:port", "http://a..b", "http://a:70000"],
)
def test_a_malformed_address(address):
    with pytest.raises(BadInput, match="address"):
        Client(address)


def test_what_is_wrong_here_is_refused_before_any_request(graph, tmp_path):
    with proxy() as (address, seen), Client(address) as client:
        for call, said in [
            (lambda: client.optimize(graph, budgit=1), "Did you mean budget"),
            (lambda: client.optimize(graph, inputs=tmp_path / "absent.npz"), "absent.npz"),
            (lambda: client.optimize(graph, graph), "is a file"),
            (lambda: client.optimize(b"bytes"), "must be a path"),
            (lambda: client.inspect(tmp_path), "not a regular file"),
            (lambda: client.run(tmp_path), "has no model.onnx"),
            (lambda: client.submit(graph, type="train"), "Choose optimize"),
            (lambda: client.submit(graph, labels={"a=b": "c"}), "no label's name"),
            (lambda: client.job("../graphs"), "no job's id"),
        ]:
            with pytest.raises(BadInput, match=said):
                call()
    assert not seen


def test_retry_after_is_obeyed(url, graph):
    refused_at = []

    def refuse(request):
        refused_at.append(monotonic())
        return request.answer(429, headers={"retry-after": 1})

    with proxy(url, first("/v1/jobs", refuse)) as (address, _), Client(address) as client:
        assert client.submit(graph).status == "queued"
    assert monotonic() - refused_at[0] >= 1


def test_a_timeout_leaves_the_job_as_it_is(url, graph):
    with Client(url) as client:
        job = client.submit(graph)
        with pytest.raises(TimeoutError, match=job.id):
            client.wait(job, timeout=0.3)
        assert client.job(job).status == "queued"


def test_a_wait_outlasts_an_outage(url, graph):
    is_down = False
    with (
        proxy(url, lambda _: is_down) as (address, seen),
        Client(address) as client,
        Client(url) as direct,
        ThreadPoolExecutor() as threads,
    ):
        job = client.submit(graph)
        is_down, count = True, len(seen)
        waiting = threads.submit(client.wait, job)
        eventually(lambda: len(seen) > count + 5)
        direct.cancel(job)
        is_down = False
        with pytest.raises(ServiceError, match="was canceled"):
            waiting.result()


def test_jobs_come_page_by_page(url, graph):
    def in_twos(request):
        if request.route.startswith("GET /v1/jobs?"):
            request.path += "&limit=2"

    with proxy(url, in_twos) as (address, seen), Client(address) as client:
        ids = [client.submit(graph, labels={"paged": ""}).id for _ in range(5)]
        seen.clear()
        jobs = client.jobs(labels={"paged": ""}, status="queued")
        assert ([job.id for job in islice(jobs, 2)], len(seen)) == (ids[:2:-1], 1)
        assert [job.id for job in jobs] == ids[2::-1]


def test_a_file_that_changes_while_it_is_sent_is_refused(url, graph):
    def grow(_):
        graph.write_bytes(b"a longer graph than it was")

    graph.write_bytes(b"an unseen graph")
    with (
        proxy(url, first("PUT /v1/graphs", grow)) as (address, _),
        Client(address) as client,
        pytest.raises(BadInput, match="changed"),
    ):
        client.submit(graph)
