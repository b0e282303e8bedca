from datetime import timedelta

import pytest
from sqlalchemy import update

from lowtide.contract.errors import BadInput
from lowtide.store.backends import open_backends
from lowtide.store.monitoring.metrics import STAGE_SECONDS
from lowtide.store.queue.claims import Claims
from lowtide.store.queue.heartbeats import Heartbeats
from lowtide.store.tables import JobRow, now
from tests.api.serving import GRAPH, scrape, serving
from tests.store.fixtures import INSPECTION

pytestmark = pytest.mark.slow


def test_any_api_process_reports_what_all_processes_did(backends):
    with open_backends(backends.settings) as replica, serving(replica) as api:

        def submit(seed):
            form = {"options": f'{{"seed": {seed}}}'}
            return api.post("/v1/optimize", files=GRAPH, data=form).json()["id"]

        _, failed, _, _, canceled, _twin = map(submit, (0, 1, 2, 3, 4, 0))
        with open_backends(backends.settings) as worker:
            claims = Claims(worker)
            claims.succeed(claims.claim_next(), INSPECTION, [])
            claims.fail(claims.claim_next(), BadInput("No.").problem())
            claims.release(claims.claim_next(), crashed=True)
            claims.claim_next()
            for seconds in (0.25, 0.5, 1000):
                STAGE_SECONDS.observe(worker.tallies, "pack", seconds)
        submit(0)
        for _ in range(2):
            api.post(f"/v1/jobs/{canceled}/cancel")
        api.delete(f"/v1/jobs/{failed}").raise_for_status()

    Heartbeats(backends, alive_seconds=600).beat("alive", "cpu")
    Heartbeats(backends, alive_seconds=-1).beat("dead", "cpu")
    with backends.database.transaction() as session:
        queued = update(JobRow).filter_by(status="queued")
        session.execute(queued.values(created_at=now() - timedelta(hours=1)))
    with serving(backends) as api:
        samples = scrape(api)

    expected = {
        ("queue_depth", "cpu"): 1,
        ("queue_depth", "cuda"): 0,
        ("jobs_running", "cpu"): 1,
        ("workers", "cpu"): 1,
        ("jobs_finished_total", "succeeded"): 3,
        ("jobs_finished_total", "failed"): 1,
        ("jobs_finished_total", "canceled"): 1,
        ("job_failures_total", "bad-input"): 1,
        ("job_retries_total", "crashed"): 1,
        ("cache_hits_total", "result"): 2,
        ("requests_total", "optimize", "202"): 6,
        ("requests_total", "optimize", "200"): 1,
        ("request_seconds_count", "optimize"): 7,
        ("stage_seconds_bucket", "0.1", "pack"): 0,
        ("stage_seconds_bucket", "0.5", "pack"): 2,
        ("stage_seconds_bucket", "+Inf", "pack"): 3,
        ("stage_seconds_sum", "pack"): 1000.75,
    }
    assert {name: samples[name] for name in expected} == expected
    assert 3600 <= samples["queue_age_seconds", "cpu"] < 4200
