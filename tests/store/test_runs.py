"""The queue of each device, and jobs that run another job's model."""

import threading

import pytest

from lowtide.contract.errors import BadInput
from lowtide.contract.jobs import JobRequest
from lowtide.contract.results import Result
from lowtide.store.errors import Conflict, NoGpuWorker, NotFound
from lowtide.store.jobs import copy_artifacts
from lowtide.store.queue.claims import Claims
from lowtide.store.queue.heartbeats import Heartbeats
from lowtide_workers.stopping import Stop
from lowtide_workers.worker import Worker
from tests.store.fixtures import upload
from tests.store.servers import eventually
from tests.store.test_claims import jobs_of

MEMORY = {"peak_bytes": 8, "arena_bytes": 8}


def optimized(backends, folder, kind):
    result = Result(
        kind=kind,
        graph_hash="",
        planned={"before": MEMORY, "after": MEMORY},
        verification={"status": "skipped"},
        strategy={"applied": [], "disabled": []},
        stages=[],
    )
    (folder / "plan.json").write_text(kind)
    job = jobs_of(backends).submit(JobRequest(graph_id=upload(backends, kind.encode())))
    assert Claims(backends).succeed(Claims(backends).claim_next(), result, [folder / "plan.json"])
    return job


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


def test_a_run_holds_its_source_job_which_must_have_made_a_model(backends, tmp_path):
    jobs = jobs_of(backends)
    source, packed = (optimized(backends, tmp_path, kind) for kind in ("onnx", "buffers"))
    work = JobRequest(type="run", source_job_id=source.id)
    job = jobs.submit(work)
    assert (job.graph_id, job.source_job_id) == (source.graph_id, source.id)
    folder = copy_artifacts(backends, "default", source.id, tmp_path / "copy")
    assert (folder / "plan.json").read_text() == "onnx"

    for change, error, words in [
        ({"source_job_id": job.id}, Conflict, "queued"),
        ({"source_job_id": packed.id}, BadInput, "made no model"),
        ({"graph_id": packed.graph_id}, BadInput, "another graph"),
    ]:
        with pytest.raises(error, match=words):
            jobs.submit(work.model_copy(update=change))
    with pytest.raises(NotFound):
        jobs_of(backends, "other").submit(work)
    with pytest.raises(Conflict, match=job.id):
        jobs.delete(source.id)
    jobs.cancel(job.id)
    jobs.delete(source.id)
    with pytest.raises(NotFound):
        copy_artifacts(backends, "default", source.id, tmp_path / "again")
