from contextlib import suppress

import pytest
from sqlalchemy import update

from lowtide.contract.jobs import JobRequest
from lowtide.store.errors import Conflict, NotFound
from lowtide.store.tables import HoldRow, UploadRow, now
from lowtide.store.uploads import Uploads
from tests.store.fixtures import blob_files, upload
from tests.store.steps import count, finish, raced, retain, seeded
from tests.store.test_retention import age_everything


@pytest.fixture
def uploads(backends):
    return Uploads(backends, "default")


def contents(backends):
    """Of the uploads' blobs."""
    return {path.read_bytes() for path in blob_files(backends.settings) if "uploads" in path.parts}


def finished(backends, files, graph=b"graph", inputs=b"inputs"):
    """A request and its job, with uploads that nothing else keeps."""
    ids = {"graph": upload(backends, graph, hold="form")}
    ids["tensors"] = upload(backends, inputs, kind="tensors", hold="form")
    work = JobRequest(graph_id=ids["graph"], inputs_id=ids["tensors"])
    job = finish(backends, work, *files)
    for kind, upload_id in ids.items():
        Uploads(backends, "default").release(kind, upload_id, "form")
    return work, job


def test_an_upload_goes_with_its_last_job_even_if_that_is_a_cache_hit(backends, jobs, files):
    work, first = finished(backends, files)
    hit = jobs.submit(work)
    _, other = finished(backends, files, inputs=b"other inputs")
    upload(backends, b"graph", tenant="other", hold="form")
    assert (hit.cached, jobs.get(hit.id).inputs_id) == (True, work.inputs_id)
    for job, left in [(first, 4), (hit, 3), (other, 1)]:
        jobs.delete(job.id)
        assert count(backends, UploadRow) == left
    assert len(blob_files(backends.settings)) == 1


def test_one_that_was_ever_sent_without_a_hold_outlasts_its_jobs(backends, jobs, files):
    upload(backends, b"graph")
    _, job = finished(backends, files)
    upload(backends, b"inputs", kind="tensors")
    jobs.delete(job.id)
    assert contents(backends) == {b"graph", b"inputs"}


def test_each_hold_keeps_it_until_it_is_released_or_runs_out(backends, jobs, uploads, files):
    work, job = finished(backends, files)
    for name in ("one tab", "another", "another"):
        uploads.hold("graph", work.graph_id, name)
    [listed] = uploads.page("graph", 10).items
    assert (listed.jobs, listed.held, listed.kept) == (1, True, False)
    jobs.delete(job.id)
    uploads.release("graph", work.graph_id, "another")
    retain(backends, retention_seconds=0)
    assert contents(backends) == {b"graph"}

    with backends.database.transaction() as tx:
        tx.execute(update(HoldRow).values(expires_at=now()))
    retain(backends)
    assert blob_files(backends.settings) == []
    with pytest.raises(NotFound):
        uploads.hold("graph", work.graph_id, "one tab")


def test_it_goes_with_a_job_that_retention_removes(backends, files):
    finished(backends, files)
    age_everything(backends)
    with backends.database.transaction() as tx:
        tx.execute(update(UploadRow).values(sent_at=now()))
    retain(backends)
    assert blob_files(backends.settings) == []


def test_a_cache_hit_whose_inputs_have_just_gone_is_refused(backends, jobs, files, monkeypatch):
    work, _ = finished(backends, files)
    monkeypatch.setattr(Uploads, "get", Uploads.delete)
    with pytest.raises(NotFound, match="just been deleted"):
        jobs.submit(work)


@pytest.mark.slow
def test_whatever_races_the_last_jobs_deletion_keeps_the_upload_or_is_refused(
    backends, jobs, uploads, files
):
    def hit(work):
        return jobs.submit(work).id

    def queue(work):
        return jobs.submit(seeded(work, 1)).id

    def hold(work):
        uploads.hold("graph", work.graph_id, "racer")

    for number, take in enumerate([hit, queue, hold] * 2):
        work, first = finished(backends, files, b"graph %d" % number)
        ids = [first.id, jobs.submit(work).id]
        *deletions, taken = raced(
            lambda n, ids=ids, take=take, work=work: jobs.delete(ids[n]) if n < 2 else take(work), 3
        )
        assert deletions == [None, None]
        if not isinstance(taken, NotFound):
            assert b"graph %d" % number in contents(backends)
            if take is hold:
                uploads.release("graph", work.graph_id, "racer")
            else:
                assert b"inputs" in contents(backends)
                with suppress(Conflict):
                    jobs.cancel(taken)
                jobs.delete(taken)
        assert blob_files(backends.settings) == []
