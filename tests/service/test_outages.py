"""One API and one worker, whose Postgres, Redis, blob store and disk go away and come back."""

import os
import resource
import signal
import sys
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
import redis
from sqlalchemy import select, update

from lowtide.store.backends import open_backends
from lowtide.store.database import Database
from lowtide.store.database.postgres import REPLY_SECONDS
from lowtide.store.errors import Unavailable
from lowtide.store.queue.claims import LEASE_SECONDS
from lowtide.store.redis_client import open_redis
from lowtide.store.settings import Settings
from lowtide.store.tables import JobRow
from tests.service.running import BUFFERS, is_gone, job_processes, serve, worker
from tests.store.servers import eventually, frozen, new_database, start_postgres, start_redis

pytestmark = pytest.mark.slow
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")

UNCACHED = '{"cache": false}'


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with start_postgres() as postgres, start_redis() as redis_server:
        settings = Settings(
            data_dir=folder,
            database_url=new_database(postgres),
            redis_url=redis_server.url,
            blob_url=str(folder / "blobs"),
            log_level="warning",
        )
        with worker(settings) as process, serve(settings, "--workers", "0") as service:
            yield SimpleNamespace(
                settings=settings,
                postgres=postgres,
                redis=redis_server,
                blobs=folder / "blobs",
                service=service,
                api=service.api,
                worker=process,
            )


def assert_unavailable(reply, part):
    assert (reply.status_code, "retry-after" in reply.headers) == (503, True)
    assert part in reply.json()["detail"]


def await_readiness(site):
    eventually(lambda: site.api.get("/health/ready").is_success)


def await_artifacts(site):
    """Until the worker's job has made them, and its process has ended."""
    eventually(lambda: len(job_processes(site.worker)) == 1)


@contextmanager
def no_file_larger_than(process, size_bytes):
    before = process.rlimit(resource.RLIMIT_FSIZE)
    process.rlimit(resource.RLIMIT_FSIZE, (size_bytes, before[1]))
    try:
        yield
    finally:
        process.rlimit(resource.RLIMIT_FSIZE, before)


def test_a_job_holds_no_credentials(site):
    with site.service.held_job(site.worker):
        for process in site.worker.children(recursive=True):
            if is_gone(process):
                continue
            texts = [*process.environ().values(), *process.cmdline()]
            texts += [file.path for file in process.open_files()]
            for secret in (site.postgres.url, site.redis.url, str(site.blobs)):
                assert not [text for text in texts if secret in text]
            assert process.net_connections("inet") == []
        files = [path for job in job_processes(site.worker) for path in Path(job.cwd()).rglob("*")]
        assert [path.read_bytes() for path in files if not path.is_dir()] == [BUFFERS]


def test_jobs_go_on_without_redis(site):
    done = site.service.optimize(BUFFERS)
    with redis.Redis.from_url(site.redis.url) as client:
        client.flushall()
    assert site.service.optimize(BUFFERS)["cached"]
    for outage in (site.redis.stopped, site.redis.frozen):
        with outage():
            assert_unavailable(site.api.get("/health/ready"), "Redis")
            site.service.assert_succeeds(site.service.optimize(BUFFERS, UNCACHED), attempts=1)
            assert site.service.optimize(BUFFERS)["result"] == done["result"]
        await_readiness(site)


def test_a_frozen_redis_keeps_only_one_caller_waiting(site):
    with open_redis(site.redis.url) as client:
        with site.redis.frozen():
            with pytest.raises(redis.TimeoutError):
                client.ping()
            with pytest.raises(redis.RedisError, match="stopped answering"):
                client.ping()
        eventually(client.ping, ignoring=redis.RedisError)


def test_a_job_and_its_result_wait_for_postgres_past_the_lease(site):
    with ExitStack() as outage:
        with site.service.held_job(site.worker) as job:
            outage.enter_context(site.postgres.stopped())
            assert_unavailable(site.api.get("/v1/jobs"), "database")
            assert_unavailable(site.api.post("/v1/optimize", files={"graph": BUFFERS}), "database")
            with pytest.raises(Unavailable, match="database"), open_backends(site.settings):
                pass
            time.sleep(LEASE_SECONDS)
        await_artifacts(site)
    site.service.assert_succeeds(job, attempts=1)


def test_a_frozen_postgres_hangs_no_request_and_costs_no_attempt(site):
    with site.service.held_job(site.worker) as job:
        with site.postgres.frozen():
            for _ in range(2):
                assert_unavailable(reply := site.api.get("/v1/jobs"), "database")
            assert reply.elapsed.total_seconds() < REPLY_SECONDS
            assert site.api.get("/health/live").is_success
        await_readiness(site)
    site.service.assert_succeeds(job, attempts=1)


def test_jobs_wait_for_a_blob_folder_that_was_moved_and_nothing_makes_another(site):
    with site.service.held_job(site.worker) as running:
        queued = site.service.optimize(BUFFERS, UNCACHED, headers=None)
        moved = site.blobs.rename(site.blobs.with_name("moved"))
    await_artifacts(site)
    assert_unavailable(site.api.post("/v1/graphs", files={"graph": b"new"}), "blob store")
    with pytest.raises(Unavailable, match="is missing"), open_backends(site.settings):
        pass
    assert site.api.post(f"/v1/jobs/{running['id']}/cancel").is_success
    eventually(lambda: (seen := site.service.job(queued))["attempts"] and not seen["progress"])
    eventually(lambda: site.service.job(queued)["status"] == "queued")
    assert not site.blobs.exists()
    moved.rename(site.blobs)
    site.service.assert_succeeds(queued, attempts=2)


@linux_only
def test_a_result_waits_for_room_in_the_blob_store(site):
    with no_file_larger_than(site.service.process, 1 << 20):
        reply = site.api.post("/v1/graphs", files={"graph": os.urandom(2 << 20)})
    assert_unavailable(reply, "blob store")
    with ExitStack() as full:
        with site.service.held_job(site.worker) as job:
            full.enter_context(no_file_larger_than(site.worker, 100))
        await_artifacts(site)
        assert site.service.job(job, {"prefer": "wait=0.5"})["status"] == "running"
    site.service.assert_succeeds(job, attempts=1)


@linux_only
def test_a_job_that_never_fits_its_workers_disk_says_so(site):
    with no_file_larger_than(site.worker, 10):
        job = site.service.optimize(BUFFERS, UNCACHED)
    assert (job["status"], job["error"]["type"]) == ("failed", "urn:lowtide:disk-full")


def test_a_client_frozen_in_a_transaction_loses_its_locks(site):
    job = site.service.optimize(BUFFERS)
    rename = update(JobRow).filter_by(id=job["id"]).values
    with closing(Database(site.settings)) as database:

        def overtake_a_sleeper():
            with database.transaction() as sleeper:
                sleeper.execute(rename(graph_name="stale"))
                with database.transaction() as other:
                    other.execute(rename(graph_name="fresh"))
                sleeper.execute(select(1))

        with pytest.raises(Unavailable):
            overtake_a_sleeper()
    assert site.service.job(job)["graph_name"] == "fresh"


def test_a_worker_frozen_past_its_lease_leaves_the_newer_attempt_alone(site):
    with ExitStack() as freeze:
        with site.service.held_job(site.worker) as job:
            freeze.enter_context(frozen(site.worker))
        with worker(site.settings):
            newer = site.service.assert_succeeds(job, attempts=2)
        stored = set(site.blobs.rglob("plan.json"))
    later = site.service.optimize(BUFFERS, UNCACHED)
    assert (site.service.job(job), later["status"]) == (newer, "succeeded")
    assert len(set(site.blobs.rglob("plan.json")) ^ stored) == 1


def test_a_draining_worker_finishes_its_job_and_takes_no_other(site):
    """It comes last, since it ends the worker."""
    with site.service.held_job(site.worker) as running:
        queued = site.service.optimize(BUFFERS, UNCACHED, headers=None)
        site.worker.send_signal(signal.SIGTERM)
        assert site.service.job(running, {"prefer": "wait=1"})["status"] == "running"
    assert site.worker.wait(120) == 0
    site.service.assert_succeeds(running, attempts=1)
    assert site.service.job(queued)["attempts"] == 0
