from itertools import islice

import pytest

from lowtide.contract.jobs import JobQuery, JobRequest
from lowtide.contract.sessions import Call, NewSession
from lowtide.store.errors import OverLimit
from lowtide.store.queue.claims import Claims
from lowtide.store.sessions import Sessions, SessionWork
from tests.store.fixtures import INSPECTION, upload
from tests.store.steps import jobs_of, raced, seeded, with_settings


def queue(backends, tenant, count, type="optimize"):
    work = JobRequest(type=type, graph_id=upload(backends, tenant=tenant))
    return [jobs_of(backends, tenant).submit(seeded(work, seed)) for seed in range(count)]


def test_a_full_queue_refuses_only_what_would_lengthen_it(backends):
    backends = with_settings(backends, max_queued_jobs=3)
    jobs, claims, sessions = jobs_of(backends), Claims(backends), Sessions(backends, "default")
    work, session = JobRequest(graph_id=upload(backends)), sessions.create(NewSession())
    jobs.submit(work)
    claims.succeed(claims.claim_next(), INSPECTION, [])
    keyed = jobs.submit(seeded(work, 100), "key")

    outcomes = raced(lambda number: jobs.submit(seeded(work, number + 1)))
    assert sum(isinstance(outcome, OverLimit) for outcome in outcomes) == 6
    assert len(jobs.page(JobQuery(status="queued")).items) == 3
    with pytest.raises(OverLimit, match="3 queued jobs"):
        sessions.call(session.id, SessionWork(Call()))
    assert sessions.get(session.id).job_id is None
    assert jobs.submit(work).cached
    assert jobs.submit(seeded(work, 100), "key") == keyed
    claims.claim_next()
    assert jobs.submit(seeded(work, 101)).status == "queued"
    assert queue(backends, "other", 3)


def test_racing_workers_keep_to_the_limit_on_running_jobs(backends):
    queue(backends, "a", 6), queue(backends, "b", 6)
    claims = Claims(with_settings(backends, max_running_jobs=2))
    taken = list(filter(None, raced(lambda _: claims.claim_next())))
    assert sorted(claim.tenant for claim in taken) == list("aabb")
    claims.succeed(taken[0], INSPECTION, [])
    assert [claims.claim_next().tenant, claims.claim_next()] == [taken[0].tenant, None]


def test_tenants_take_turns_and_the_one_with_fewest_running_goes_first(backends):
    claims = Claims(backends)

    def served():
        for claim in iter(claims.claim_next, None):
            claims.succeed(claim, INSPECTION, [])
            yield claim.tenant

    queue(backends, "a", 8)
    assert next(served()) == "a"
    queue(backends, "b", 5), queue(backends, "c", 2)
    assert list(islice(served(), 7)) == list("bcabcab")
    assert claims.claim_next().tenant == "a"
    assert list(served()) == list("bbaaaa")


def test_a_tenant_whose_jobs_wait_for_a_twin_holds_up_no_other(backends):
    queue(backends, "a", 1), queue(backends, "a", 1), queue(backends, "b", 3)
    assert [claim.tenant for claim in iter(Claims(backends).claim_next, None)] == list("abbb")


def test_inspections_pass_the_queue_and_the_running_limit_in_turns_and_only_once(backends):
    claims = Claims(with_settings(backends, max_running_jobs=1))
    queue(backends, "a", 3), queue(backends, "a", 3, "inspect"), queue(backends, "b", 1, "inspect")
    assert claims.claim_next().request.type == "optimize"
    taken = list(iter(claims.claim_quick, None))
    assert [(claim.tenant, claim.request.type) for claim in taken] == [
        (tenant, "inspect") for tenant in "abaa"
    ]
    claims.release(taken[1])
    assert (claims.claim_quick(), claims.claim_next().job_id) == (None, taken[1].job_id)
