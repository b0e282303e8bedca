from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import update

from lowtide.contract.errors import BadInput
from lowtide.contract.progress import Progress
from lowtide.store.queue.claims import Claims
from lowtide.store.tables import JobRow
from tests.store.fixtures import INSPECTION, blob_files
from tests.store.steps import seeded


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
    assert jobs.progress(job.id) == []
    assert not jobs.submit(work).cached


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


def test_a_job_with_a_later_releases_option_fails_and_holds_up_no_other(backends, jobs, work):
    later, known = jobs.submit(work), jobs.submit(seeded(work, 1))
    with backends.database.transaction() as tx:
        tx.execute(update(JobRow).filter_by(id=later.id).values(options={"novelty": 1}))
    claims = filter(None, (Claims(backends).claim_next() for _ in range(2)))
    assert [claim.job_id for claim in claims] == [known.id]
    assert "another release" in jobs.get(later.id).error.detail
