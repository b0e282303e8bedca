"""/v1/jobs: submit, list, read, cancel and delete."""

from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.concurrency import run_in_threadpool

from lowtide.api.dependencies import TenantJobs
from lowtide.api.problems import problems
from lowtide.api.waiting import SUBMIT_RESPONSES, IdempotencyKey, Waiter
from lowtide.contract.jobs import Job, JobPage, JobQuery, JobRequest
from lowtide.store.errors import Conflict, NotFound, StorageFull

router = APIRouter(prefix="/jobs", tags=["jobs"])


@router.post(
    "", status_code=202, responses=SUBMIT_RESPONSES | problems(NotFound, Conflict, StorageFull)
)
async def submit_job(
    work: JobRequest, waiter: Waiter, idempotency_key: IdempotencyKey = None
) -> Job:
    """Optimize, inspect or run a graph that is already uploaded.

    A `run` job makes the artifact `outputs.npz`. One that asks for the device `cuda` is refused
    with 409 while no GPU worker is alive.
    """
    return await waiter.submit(work, idempotency_key)


@router.get("")
def list_jobs(jobs: TenantJobs, query: Annotated[JobQuery, Query()]) -> JobPage:
    """The history, newest first."""
    return jobs.page(query)


@router.get("/{id}", responses=problems(NotFound))
async def get_job(id: str, jobs: TenantJobs, waiter: Waiter) -> Job:
    """One job, with its result once it has one."""
    return await waiter.wait_for(await run_in_threadpool(jobs.get, id))


@router.post("/{id}/cancel", responses=problems(NotFound, Conflict))
def cancel_job(id: str, jobs: TenantJobs) -> Job:
    """Take a job out of the queue, or kill it if it is running."""
    return jobs.cancel(id)


@router.delete("/{id}", status_code=204, responses=problems(NotFound, Conflict))
def delete_job(id: str, jobs: TenantJobs) -> None:
    """Remove a job that has ended.

    Its artifacts go with the last job that shares them. So do its uploads, unless they are `kept`
    or held.
    """
    jobs.delete(id)
