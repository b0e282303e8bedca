"""/v1/jobs/{id}/events: a job's progress as server-sent events."""

from collections.abc import AsyncIterable, AsyncIterator
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Depends, Header, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.sse import EventSourceResponse, ServerSentEvent

from lowtide.api.dependencies import TenantJobs
from lowtide.api.problems import problems
from lowtide.api.watcher import Watch, Watcher
from lowtide.contract.jobs import Job
from lowtide.store.errors import NotFound, Unauthorized, Unavailable
from lowtide.store.jobs.history import history

router = APIRouter(prefix="/jobs", tags=["jobs"])

_LastEventId = Annotated[int, Header(ge=0, description="Resume after the event with this id.")]
_NO_MORE = {"description": "The job has ended, and `Last-Event-ID` names its last event."}


async def _watch(
    id: str, request: Request, jobs: TenantJobs, response: Response, last_event_id: _LastEventId = 0
) -> AsyncIterator[Watch]:
    """As a dependency this runs before the stream begins, while its status can still be chosen."""
    job, progress = await run_in_threadpool(lambda: (jobs.get(id), jobs.progress(id)))
    if job.finished and all(n <= last_event_id for n, _ in history(job, progress)):
        response.status_code = 204  # The one reply after which an EventSource stops quietly.
    watcher: Watcher = request.app.state.watcher
    with watcher.watching(request.state.caller, jobs, job, progress) as watch:
        yield watch


@router.get(
    "/{id}/events",
    response_class=EventSourceResponse,
    responses=problems(NotFound) | {204: _NO_MORE},
)
async def stream_events(
    watch: Annotated[Watch, Depends(_watch)], last_event_id: _LastEventId = 0
) -> AsyncIterable[ServerSentEvent]:
    """From the job's start, each `progress` event, and the job itself in a `status` event for
    each change of status. The stream closes after the job ends."""
    # The reply has begun, so all that an error can do is close the stream.
    with suppress(NotFound, Unauthorized, Unavailable):
        async for job, progress in watch.follow():
            for number, event in history(job, progress):
                if number > last_event_id:
                    last_event_id = number
                    kind = "status" if isinstance(event, Job) else "progress"
                    yield ServerSentEvent(event=kind, id=str(number), data=event)
