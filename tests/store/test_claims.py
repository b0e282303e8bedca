from concurrent.futures import ThreadPoolExecutor

import pytest

from lowtide.contract.errors import BadInput
from lowtide.contract.jobs import JobRequest
from lowtide.contract.options import Options
from lowtide.contract.progress import Progress
from lowtide.store.cache import cache_key
from lowtide.store.claims import Claims
from lowtide.store.errors import NotFound
from lowtide.store.jobs import Jobs
from tests.store.fixtures import INSPECTION, blob_files, upload


def jobs_of(backends, tenant="default"):
    return Jobs(backends, tenant, lambda job_id, name: f"{job_id}/{name}")


@pytest.fixture
def jobs(backends):
    return jobs_of(backends)


@pytest.fixture
def work(backends):
    return JobRequest(graph_id=upload(backends))


@pytest.fixture
def files(tmp_path):
    (tmp_path / "plan.csv").write_text("id,lower,upper,size,offset\n")
    return [tmp_path / "plan.csv"]


def run_next(backends, files):
    claims = Claims(backends)
    assert claims.succeed(claims.claim_next(), INSPECTION, files)


def test_racing_workers_claim_each_job_once(backends, jobs, work):
    submitted = [jobs.submit(work).id for _ in range(30)]

    def drain(_):
        return [claim.job_id for claim in iter(Claims(backends).claim_next, None)]

    with ThreadPoolExecutor(4) as pool:
        shares = list(pool.map(drain, range(4)))
    assert sorted(job_id for share in shares for job_id in share) == sorted(submitted)
    assert all(share == sorted(share, key=submitted.index) for share in shares)


def test_a_submit_sends_one_wakeup(backends, jobs, work):
    jobs.submit(work)
    assert [backends.wakeups.receive(), backends.wakeups.receive()] == [True, False]


def test_only_a_lease_that_has_run_out_is_reaped(backends, jobs, work):
    job, lapsed, lasting = jobs.submit(work), Claims(backends, -1), Claims(backends, 600)
    claim = lapsed.claim_next()
    assert lasting.renew(claim)
    assert not lasting.requeue_expired()
    assert lapsed.renew(claim)
    assert lasting.requeue_expired() == [job.id]
    again = lasting.claim_next()
    assert (again.job_id, again.attempt, again.crashes) == (job.id, 2, 0)


@pytest.mark.parametrize("overtaken_by", ["a newer attempt", "a cancel"])
def test_a_stale_claim_changes_nothing(backends, jobs, work, files, overtaken_by):
    job, claims = jobs.submit(work), Claims(backends, -1)
    stale = claims.claim_next()
    if overtaken_by == "a cancel":
        jobs.cancel(job.id)
    else:
        claims.requeue_expired()
        claims.claim_next()
    before, blobs = jobs.get(job.id), blob_files(backends.settings)
    assert not claims.renew(stale)
    assert not claims.report(stale, Progress(stage="pack"))
    assert not claims.fail(stale, BadInput("no").problem())
    assert not claims.release(stale)
    assert not claims.succeed(stale, INSPECTION, files)
    assert (jobs.get(job.id), blob_files(backends.settings)) == (before, blobs)
    assert jobs.events(job.id) == []
    assert not jobs.submit(work).cached


def test_only_an_equal_request_of_the_same_tenant_hits_the_cache(backends, jobs, work, files):
    first = jobs.submit(work)
    run_next(backends, files)
    hit = jobs.submit(work.model_copy(update={"options": Options(seed=0)}))
    assert (hit.status, hit.cached, hit.attempts, hit.result) == ("succeeded", True, 0, INSPECTION)
    assert Claims(backends).claim_next() is None
    assert not jobs.submit(work.model_copy(update={"options": Options(seed=1)})).cached
    assert not jobs.submit(work.model_copy(update={"type": "inspect"})).cached
    other = jobs_of(backends, "other")
    assert not other.submit(JobRequest(graph_id=upload(backends, tenant="other"))).cached
    with pytest.raises(NotFound):
        other.get(first.id)


def test_the_database_answers_when_redis_has_lost_an_entry(backends, jobs, work, files):
    jobs.submit(work)
    run_next(backends, files)
    backends.cache.forget("default", cache_key(work))
    assert jobs.submit(work).cached


def test_a_queued_twin_takes_the_result_of_the_job_before_it(backends, jobs, work, files):
    _, twin, claims = jobs.submit(work), jobs.submit(work), Claims(backends)
    run_next(backends, files)
    assert claims.succeed_from_cache(claims.claim_next())
    assert jobs.get(twin.id).cached


def test_artifacts_go_with_the_last_job_that_shares_them(backends, jobs, work, files):
    first = jobs.submit(work)
    run_next(backends, files)
    hit, entry = jobs.submit(work), backends.cache.find("default", cache_key(work))
    jobs.delete(first.id)
    assert "plan.csv" in [path.name for path in blob_files(backends.settings)]
    jobs.delete(hit.id)
    assert "plan.csv" not in [path.name for path in blob_files(backends.settings)]
    backends.cache.remember("default", cache_key(work), entry)
    assert jobs.submit(work).status == "queued"
