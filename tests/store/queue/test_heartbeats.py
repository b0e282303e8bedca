import threading

import pytest

from lowtide.contract.jobs import JobRequest
from lowtide.store.errors import NoGpuWorker
from lowtide.store.queue.claims import Claims
from lowtide.store.queue.heartbeats import Heartbeats
from lowtide_workers.shutdown import Stop
from lowtide_workers.worker import Worker
from tests.store.fixtures import upload
from tests.store.servers import eventually
from tests.store.steps import (
    jobs_of,
)


def test_a_gpu_job_needs_a_live_gpu_worker_and_only_that_claims_it(backends):
    jobs, claims, graph_id = jobs_of(backends), Claims(backends), upload(backends)
    work = JobRequest(type="run", graph_id=graph_id, options={"device": "cuda"})
    Heartbeats(backends).beat("plain", "cpu")
    Heartbeats(backends, alive_seconds=-1).beat("late", "cuda")
    with pytest.raises(NoGpuWorker, match="--device cuda"):
        jobs.submit(work)

    Heartbeats(backends, alive_seconds=600).beat("late", "cuda")
    on_gpu = jobs.submit(work)
    on_cpu = [jobs.submit(JobRequest(type="run", graph_id=graph_id)) for _ in range(2)]
    assert claims.claim_next("cpu").job_id == on_cpu[0].id
    claim = claims.claim_next("cuda")
    assert (claim.job_id, claim.request, claims.claim_next("cuda")) == (on_gpu.id, work, None)


def test_a_worker_is_alive_from_its_start_to_its_stop(backends):
    heartbeats, stop = Heartbeats(backends), Stop(drain_seconds=0)
    worker = threading.Thread(target=Worker(backends, stop, "cuda").run)
    worker.start()
    try:
        eventually(lambda: heartbeats.any_alive("cuda"))
    finally:
        stop.now()
        worker.join()
    assert not heartbeats.any_alive("cuda")
