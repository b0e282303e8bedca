import pytest

from lowtide.contract.jobs import JobQuery, JobRequest
from lowtide.contract.sessions import Call, NewSession
from lowtide.store.errors import KeyReused
from lowtide.store.queue.claims import Claims
from lowtide.store.sessions import Sessions, SessionWork
from tests.store.fixtures import INSPECTION, upload
from tests.store.steps import jobs_of, raced, seeded, with_settings


@pytest.mark.parametrize("kind", ["queued", "cached", "session"])
def test_racing_submits_with_one_key_make_one_job(backends, kind):
    backends = with_settings(backends, max_queued_jobs=1)
    jobs, claims, sessions = jobs_of(backends), Claims(backends), Sessions(backends, "default")
    work, session = JobRequest(graph_id=upload(backends)), sessions.create(NewSession())
    if kind == "cached":
        jobs.submit(work)
        claims.succeed(claims.claim_next(), INSPECTION, [])

    def submit(_):
        if kind == "session":
            return sessions.call(session.id, SessionWork(Call()), "key")
        return jobs.submit(work, "key").id

    [job_id] = set(raced(submit))
    newest, *earlier = jobs.page(JobQuery()).items
    assert (newest.id, newest.cached, len(earlier)) == (job_id, *[kind == "cached"] * 2)
    with pytest.raises(KeyReused, match=job_id):
        jobs.submit(seeded(work, 1), "key")
    theirs = JobRequest(graph_id=upload(backends, tenant="other"))
    assert jobs_of(backends, "other").submit(theirs, "key").id != job_id
