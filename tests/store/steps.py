"""What tests do to a store, with the test itself as the worker."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from sqlalchemy import func, select

from lowtide.contract.jobs import JobRequest
from lowtide.contract.options import Options
from lowtide.contract.progress import Progress
from lowtide.contract.results import Result
from lowtide.store.jobs import Jobs
from lowtide.store.queue.claims import Claims
from lowtide.store.retention import Retention
from tests.store.fixtures import INSPECTION, upload
from tests.store.servers import eventually

STALLED_UPLOAD = """
import asyncio
from lowtide.store.backends import open_backends
from lowtide.store.settings import load_settings
from lowtide.store.uploads import Uploads

async def chunks():
    yield bytes(9 << 20)
    await asyncio.sleep(300)

with open_backends(load_settings()) as backends:
    asyncio.run(Uploads(backends, "default").receive("graph", "stalled", chunks()))
"""


MEMORY = {"peak_bytes": 8, "arena_bytes": 8}


def with_settings(backends, **changes):
    return replace(backends, settings=backends.settings.model_copy(update=changes))


def jobs_of(backends, tenant="default"):
    return Jobs(backends, tenant, lambda job_id, name: f"{job_id}/{name}")


def seeded(work, seed):
    return work.model_copy(update={"options": Options(seed=seed)})


def finish(backends, work, file, tenant="default"):
    job, claims = jobs_of(backends, tenant).submit(work), Claims(backends)
    claim = claims.claim_next()
    claims.report(claim, Progress(stage="read"))
    assert claims.succeed(claim, INSPECTION, [file])
    return job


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


def retain(backends, **changes):
    retention = Retention(with_settings(backends, **changes))
    eventually(lambda: retention.step() == 0)


def count(backends, *tables):
    with backends.database.transaction() as session:
        return sum(session.scalar(select(func.count()).select_from(table)) for table in tables)


def raced(action, count=8):
    """What each call returned or raised."""
    with ThreadPoolExecutor(count) as pool:
        calls = [pool.submit(action, number) for number in range(count)]
    return [call.exception() or call.result() for call in calls]
