from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from lowtide.contract.errors import BadInput
from lowtide.contract.jobs import JobRequest
from lowtide.contract.options import Options
from lowtide.contract.progress import Progress
from lowtide.store.caches.plans import Plans
from lowtide.store.caches.results import cache_key
from lowtide.store.errors import NotFound
from lowtide.store.jobs import Jobs
from lowtide.store.queue.claims import Claims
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


def seeded(work, seed):
    return work.model_copy(update={"options": Options(seed=seed)})


def run_next(backends, files):
    claims = Claims(backends)
    assert claims.succeed(claims.claim_next(), INSPECTION, files)


def test_racing_workers_claim_each_job_once(backends, jobs, work):
    submitted = [jobs.submit(seeded(work, seed)).id for seed in range(30)]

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
    assert jobs.reports(job.id) == []
    assert not jobs.submit(work).cached


def test_only_an_equal_request_of_the_same_tenant_hits_the_cache(backends, jobs, work, files):
    first = jobs.submit(work)
    run_next(backends, files)
    hit = jobs.submit(seeded(work, 0))
    assert (hit.status, hit.cached, hit.attempts, hit.result) == ("succeeded", True, 0, INSPECTION)
    assert Claims(backends).claim_next() is None
    assert not jobs.submit(seeded(work, 1)).cached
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


def test_twins_sent_together_run_once(backends, jobs, work, files):
    twins = [jobs.submit(work) for _ in range(8)]
    with ThreadPoolExecutor(4) as pool:
        [claim] = filter(None, pool.map(lambda _: Claims(backends).claim_next(), range(8)))
    assert Claims(backends).succeed(claim, INSPECTION, files)
    ended = [jobs.get(job.id) for job in twins]
    assert all(job.result == INSPECTION for job in ended)
    assert sum(job.attempts for job in ended) == sum(not job.cached for job in ended) == 1


def test_a_twin_runs_if_the_job_before_it_is_canceled(backends, jobs, work):
    first, twin, claims = jobs.submit(work), jobs.submit(work), Claims(backends)
    assert claims.claim_next().job_id == first.id
    jobs.cancel(first.id)
    assert claims.claim_next().job_id == twin.id


def test_without_the_cache_a_result_is_neither_taken_nor_kept(backends, jobs, work, files):
    for _ in range(2):
        assert not jobs.submit(work.model_copy(update={"options": Options(cache=False)})).cached
        run_next(backends, files)
    assert not jobs.submit(work).cached


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text("id")])
def test_a_result_with_a_damaged_artifact_is_a_miss(backends, jobs, work, files, damage):
    jobs.submit(work)
    run_next(backends, files)
    damage(next(path for path in blob_files(backends.settings) if path.name == "plan.csv"))
    assert not jobs.submit(work).cached
    run_next(backends, files)
    assert jobs.submit(work).cached


def test_a_plan_belongs_to_its_tenant(backends):
    for entry in (b"first", b"\x00second"):
        Plans(backends, "default").put("key", entry)
    assert Plans(backends, "default").get("key") == b"\x00second"
    assert Plans(backends, "other").get("key") is None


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
