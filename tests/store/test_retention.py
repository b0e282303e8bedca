import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta

import pytest
from sqlalchemy import update

from lowtide.contract.jobs import JobQuery, JobRequest
from lowtide.store.caches.plans import Plans
from lowtide.store.errors import Conflict, NotFound, Unavailable
from lowtide.store.retention import Retention
from lowtide.store.tables import (
    EventRow,
    JobRow,
    LooseBlobRow,
    PlanRow,
    ResultRow,
    UploadRow,
    now,
)
from lowtide.store.uploads import Uploads
from tests.service.running import environment
from tests.store.fixtures import blob_files, embedded_only, upload
from tests.store.servers import eventually
from tests.store.steps import (
    STALLED_UPLOAD,
    count,
    finish,
    jobs_of,
    optimized,
    retain,
    seeded,
    with_settings,
)


def age_everything(backends):
    long_ago = now() - timedelta(days=91)
    with backends.database.transaction() as session:
        session.execute(
            update(JobRow).where(JobRow.finished_at < now()).values(finished_at=long_ago)
        )
        session.execute(update(UploadRow).values(sent_at=long_ago))
        session.execute(update(PlanRow).values(used_at=long_ago))


def job_ids(backends, tenant="default"):
    return {job.id for job in jobs_of(backends, tenant).page(JobQuery()).items}


@pytest.fixture
def file(tmp_path):
    (tmp_path / "made.bin").write_bytes(bytes(1000))
    return tmp_path / "made.bin"


def test_age_removes_all_but_what_live_jobs_and_kept_results_need(backends, file, tmp_path):
    jobs, shared = jobs_of(backends), JobRequest(graph_id=upload(backends, b"shared"))
    finish(backends, shared, file)
    finish(backends, JobRequest(graph_id=upload(backends, b"forgotten")), file)
    source = optimized(backends, tmp_path, "onnx")
    inputs_id = upload(backends, b"inputs", kind="tensors")
    run = jobs.submit(JobRequest(type="run", source_job_id=source.id, inputs_id=inputs_id))
    queued = jobs.submit(JobRequest(graph_id=upload(backends, b"queued")))
    upload(backends, b"sent again")
    Plans(backends, "default").put("key", b"entry")
    retain(backends)
    assert len(job_ids(backends)) == 5

    age_everything(backends)
    hit = jobs.submit(shared)
    upload(backends, b"sent again")
    retain(backends)
    assert job_ids(backends) == {hit.id, source.id, run.id, queued.id}
    left = sorted(path.read_bytes() for path in blob_files(backends.settings))
    assert left == [bytes(1000), b"inputs", b"onnx", b"onnx", b"queued", b"sent again", b"shared"]

    jobs.cancel(run.id)
    jobs.cancel(queued.id)
    age_everything(backends)
    retain(backends)
    assert count(backends, JobRow, EventRow, ResultRow, UploadRow, PlanRow, LooseBlobRow) == 0
    assert blob_files(backends.settings) == []


def test_size_removes_a_tenants_oldest_and_no_more_than_it_must(backends, file):
    other = JobRequest(graph_id=upload(backends, tenant="other"))
    untouched = finish(backends, other, file, "other")
    work = JobRequest(graph_id=upload(backends))
    made = [finish(backends, seeded(work, seed), file).id for seed in range(5)]
    made.append(jobs_of(backends).submit(seeded(work, 0)).id)
    retain(backends, retention_size=2500)
    assert job_ids(backends) == set(made)

    with ThreadPoolExecutor(3) as pool:
        list(
            pool.map(
                lambda _: retain(backends, retention_size=2500, retention_grace_seconds=0), range(3)
            )
        )
    assert (job_ids(backends), job_ids(backends, "other")) == (set(made[4:]), {untouched.id})
    assert len(blob_files(backends.settings)) == 5


@pytest.mark.slow
def test_a_submit_that_races_a_removal_keeps_its_graph_or_is_refused(backends):
    jobs, uploads, rng = jobs_of(backends), Uploads(backends, "default"), random.Random(0)
    retention = Retention(with_settings(backends, retention_seconds=0))

    def remove(graph_id, by_hand):
        with suppress(Conflict):
            return uploads.delete("graph", graph_id) if by_hand else retention.step()

    with ThreadPoolExecutor(2) as pool:
        for number in range(16):
            graph_id = upload(backends, rng.randbytes(8))
            submit = pool.submit(jobs.submit, JobRequest(graph_id=graph_id))
            pool.submit(remove, graph_id, number % 2).result()
            if not isinstance(submit.exception(), NotFound):
                assert uploads.get("graph", submit.result().graph_id)
    assert len(blob_files(backends.settings)) == count(backends, JobRow)


@embedded_only
def test_a_graph_that_goes_just_after_a_submit_has_seen_it_fails_the_submit(backends, monkeypatch):
    graph_id, get = upload(backends), Uploads.get

    def get_then_lose(uploads, kind, upload_id):
        seen = get(uploads, kind, upload_id)
        uploads.delete(kind, upload_id)
        return seen

    monkeypatch.setattr(Uploads, "get", get_then_lose)
    with pytest.raises(NotFound, match="just been deleted"):
        jobs_of(backends).submit(JobRequest(graph_id=graph_id))
    assert job_ids(backends) == set()


@embedded_only
def test_what_is_deleted_while_the_store_is_away_goes_when_it_is_back(backends, file):
    job = finish(backends, JobRequest(graph_id=upload(backends)), file)
    folder = backends.settings.data_dir / "blobs"
    away = folder.rename(folder.with_name("away"))
    jobs_of(backends).delete(job.id)
    Uploads(backends, "default").delete("graph", job.graph_id)
    with pytest.raises(Unavailable):
        retain(backends)
    away.rename(folder)
    (folder / "notes.txt").write_text("not lowtide's")
    retain(backends)
    assert blob_files(backends.settings) == [folder / "notes.txt"]


@embedded_only
def test_a_result_that_was_swept_while_it_stalled_is_not_recorded(backends, file, monkeypatch):
    def seal(folder):
        assert len(blob_files(backends.settings)) == 2
        retain(backends, retention_grace_seconds=0)
        return "seal"

    monkeypatch.setattr(backends.blobs, "seal", seal)
    with pytest.raises(Unavailable, match="stalled"):
        finish(backends, JobRequest(graph_id=upload(backends)), file)
    assert (count(backends, ResultRow), len(blob_files(backends.settings))) == (0, 1)


@pytest.mark.slow
@embedded_only
def test_what_a_killed_upload_left_is_swept_after_the_grace_period(backends, settings):
    command = [sys.executable, "-c", STALLED_UPLOAD]
    with subprocess.Popen(command, env=environment(settings)) as process:
        try:
            eventually(lambda: blob_files(settings))
        finally:
            process.kill()
    retain(backends)
    assert blob_files(settings)
    retain(backends, retention_grace_seconds=0)
    assert blob_files(settings) == []
