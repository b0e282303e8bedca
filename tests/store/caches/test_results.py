from pathlib import Path

import pytest

from lowtide.contract.jobs import JobRequest
from lowtide.contract.options import Options
from lowtide.store.caches.results import cache_key
from lowtide.store.errors import NotFound
from lowtide.store.queue.claims import Claims
from tests.store.fixtures import INSPECTION, blob_files, upload
from tests.store.steps import jobs_of, seeded


def run_next(backends, files):
    claims = Claims(backends)
    assert claims.succeed(claims.claim_next(), INSPECTION, files)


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
