"""Blobs in a bucket, with an API and a worker that share no disk."""

import asyncio
import hashlib
import os
import random
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from lowtide.store.backends import open_backends
from lowtide.store.blobs import Blobs
from lowtide.store.errors import BadSetting, Unavailable
from lowtide.store.settings import Settings
from lowtide_migrations import migrate
from tests.api.serving import assert_problem, serving
from tests.client.servers import proxy
from tests.service.running import BUFFERS, WAIT, environment
from tests.store.seaweed import BUCKET, seaweed_server
from tests.store.servers import eventually, free_port, postgres_server
from tests.store.steps import retain

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def seaweed(tmp_path_factory):
    with seaweed_server(tmp_path_factory.mktemp("seaweed")) as server:
        yield server


@contextmanager
def service(folder, prefix, **given):
    settings = Settings(data_dir=folder, blob_url=f"s3://{BUCKET}/{prefix}", **given)
    with open_backends(settings) as backends:
        migrate(backends.database)
        with serving(backends) as api:
            yield backends, api


@contextmanager
def worker(settings):
    command = [sys.executable, "-m", "lowtide", "worker"]
    with subprocess.Popen(command, env=environment(settings)) as process:
        try:
            yield
        finally:
            process.terminate()


def test_a_job_runs_is_cached_and_is_deleted_with_its_bytes(seaweed, tmp_path):
    with (
        postgres_server() as new_database,
        service(tmp_path / "api", "jobs", database_url=new_database()) as (backends, api),
    ):
        form = {"graph": ("buffers.csv", BUFFERS)}
        with worker(backends.settings.model_copy(update={"data_dir": tmp_path / "worker"})):
            job = api.post("/v1/optimize", files=form, headers=WAIT, timeout=300).json()
        hit = api.post("/v1/optimize", files=form).json()
        assert (job["status"], job["cached"], hit["cached"]) == ("succeeded", False, True)
        assert len(seaweed.objects("jobs")) == 1 + len(job["artifacts"])
        assert not list(tmp_path.rglob("blobs"))

        api.delete(f"/v1/jobs/{job['id']}").raise_for_status()
        assert api.get(hit["artifacts"]["plan.json"]).json()["arena_bytes"] == 96
        api.delete(f"/v1/jobs/{hit['id']}").raise_for_status()
        assert seaweed.objects("jobs") == []


def test_a_large_file_goes_in_parts_and_a_refused_one_leaves_nothing(seaweed, tmp_path):
    content = random.Random(0).randbytes(17 << 20)
    with service(tmp_path, "large", max_upload_size="17MiB") as (_, api):
        stored = api.post("/v1/graphs", files={"graph": content}).json()
        assert_problem(api.post("/v1/graphs", files={"graph": content + b"."}), 413, "17")
    [blob] = seaweed.objects("large")
    assert blob["e_tag"].strip('"').endswith("-3")
    fetched = seaweed.bucket().get(blob["path"]).bytes()
    assert hashlib.sha256(fetched).hexdigest() == stored["id"]
    assert seaweed.unfinished() == []


def test_slow_requests_that_then_fail_are_sent_again(seaweed, tmp_path, monkeypatch):
    """A part is refused, and a download breaks off, each later than a quick request is retried."""

    def relay(request):
        upstream = request.server.upstream
        reply = upstream.request(
            request.command, request.path, headers=request.headers.items(), content=request.body
        )
        strike = {"PUT": "partNumber=2", "GET": "/slow/old"}.get(request.command)
        if not (strike and strike in request.path and strike not in struck):
            return request.answer(reply.status_code, reply.content, reply.headers)
        struck.append(strike)
        time.sleep(3.1)
        if request.command == "PUT":
            return request.answer(500)
        return request.answer(reply.status_code, reply.content, reply.headers, sent_bytes=1000)

    content, struck = random.Random(0).randbytes(9 << 20), []
    (tmp_path / "new").write_bytes(content)
    seaweed.bucket().put("slow/old", content)
    monkeypatch.setattr("lowtide.store.blobs.store._RANGE_BYTES", 4 << 20)
    with proxy(seaweed.endpoint, relay) as (endpoint, _), ThreadPoolExecutor() as pool:
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        blobs = Blobs(Settings(blob_url=f"s3://{BUCKET}/slow"))
        download = pool.submit(blobs.get_file, "old", tmp_path / "old")
        blobs.put_file("new", tmp_path / "new")
        download.result()
    assert len(struck) == 2
    assert (tmp_path / "old").read_bytes() == seaweed.bucket().get("slow/new").bytes() == content


@pytest.mark.parametrize(("limit_bytes", "parts"), [(16 << 30, 3), (10_000 * (9 << 20), 2)])
def test_ten_thousand_parts_cover_the_limit(seaweed, limit_bytes, parts):
    async def chunks():
        yield bytes(18 << 20)

    blobs = Blobs(Settings(blob_url=f"s3://{BUCKET}/parts", max_upload_size=limit_bytes))
    asyncio.run(blobs.put_stream(str(parts), chunks()))
    assert seaweed.bucket().head(f"parts/{parts}")["e_tag"].strip('"').endswith(f"-{parts}")


def test_a_silent_store_gives_503_and_what_was_deleted_meanwhile_goes_later(seaweed, tmp_path):
    with service(tmp_path, "away") as (backends, api):
        graph = api.post("/v1/graphs", files={"graph": b"first"}).json()
        seaweed.process.send_signal(signal.SIGSTOP)
        try:
            refusal = api.post("/v1/graphs", files={"graph": b"second"})
            assert api.get("/health/ready").status_code == 503
            assert api.delete(f"/v1/graphs/{graph['id']}").status_code == 204
        finally:
            seaweed.process.send_signal(signal.SIGCONT)
        assert_problem(refusal, 503, "blob store")
        assert refusal.headers["retry-after"]
        eventually(lambda: api.get("/health/ready").is_success)
        assert seaweed.objects("away")
        retain(backends)
        assert seaweed.objects("away") == []


@pytest.mark.parametrize("fault", ["stopped", "wrong secret", "no bucket"])
def test_a_store_that_refuses_is_unavailable_without_long_retries(seaweed, monkeypatch, fault):
    if fault == "stopped":
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    elif fault == "wrong secret":
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    blobs = Blobs(Settings(blob_url=f"s3://{'missing' if fault == 'no bucket' else BUCKET}/x"))
    started = time.monotonic()
    with pytest.raises(Unavailable, match="LOWTIDE_BLOB_URL"):
        blobs.check()
    assert time.monotonic() - started < 30


@pytest.mark.parametrize("given", [(), ("AWS_ACCESS_KEY_ID",), ("AWS_ROLE_ARN",)])
def test_no_client_is_made_without_credentials(monkeypatch, given):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name in given:
        monkeypatch.setenv(name, "half")
    monkeypatch.setattr("lowtide.store.blobs.buckets.S3Store", None)
    with pytest.raises(BadSetting, match="AWS_SECRET_ACCESS_KEY"):
        Blobs(Settings(blob_url="s3://bucket/prefix"))
