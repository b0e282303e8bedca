"""/v1/jobs/{id}/events: a job's progress as server-sent events."""

from collections.abc import AsyncIterable
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Depends, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.sse import EventSourceResponse, ServerSentEvent

from lowtide.api.dependencies import TenantJobs
from lowtide.api.problems import problems
from lowtide.api.waiting import follow
from lowtide.contract.jobs import Job
from lowtide.store.errors import NotFound, Unavailable

router = APIRouter(prefix="/jobs", tags=["jobs"])


def _existing_job(id: str, jobs: TenantJobs) -> Job:
    """As a dependency this runs before the stream begins, while a 404 can still be sent."""
    return jobs.get(id)


@router.get("/{id}/events", response_class=EventSourceResponse, responses=problems(NotFound))
async def stream_events(
    request: Request, job: Annotated[Job, Depends(_existing_job)], jobs: TenantJobs
) -> AsyncIterable[ServerSentEvent]:
    """Every `progress` event from the job's start, and the job itself in a `status` event
    whenever its status changes. The stream closes after the job ends."""
    last_id, last_status = 0, None
    # The reply has begun, so all that an error can do is close the stream.
    with suppress(NotFound, Unavailable):
        async for latest in follow(request, jobs, job):
            for event in await run_in_threadpool(jobs.events, job.id, last_id):
                last_id = event.id
                yield ServerSentEvent(event="progress", id=str(event.id), data=event.progress)
            if latest.status != last_status:
                last_status = latest.status
                yield ServerSentEvent(event="status", data=latest)
