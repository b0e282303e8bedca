"""/v1/jobs/{id}/events: a job's progress as server-sent events."""

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Depends, Header, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from fastapi.sse import KEEPALIVE_COMMENT, format_sse_event

from lowtide.api.dependencies import TenantJobs
from lowtide.api.problems import problems
from lowtide.api.watcher import Watch, Watcher
from lowtide.contract.jobs import Job
from lowtide.contract.progress import Progress
from lowtide.store.errors import NotFound, Unauthorized, Unavailable
from lowtide.store.jobs.history import history

router = APIRouter(prefix="/jobs", tags=["jobs"])

_LastEventId = Annotated[int, Header(ge=0, description="Resume after the event with this id.")]
_FIELDS = {name: {"type": "string"} for name in ("event", "id", "data")}
_EVENT = {"type": "object", "properties": _FIELDS}
_EVENTS = {"description": "The events.", "content": {"text/event-stream": {"itemSchema": _EVENT}}}
_NO_MORE = {"description": "The job has ended, and `Last-Event-ID` names its last event."}
_UNBUFFERED = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}


class _EventStream(StreamingResponse):
    """FastAPI's own has two more tasks and a timer for each stream, which a thousand make dear."""

    media_type = "text/event-stream"


async def _watch(id: str, request: Request, jobs: TenantJobs) -> AsyncIterator[Watch]:
    """As a dependency this can still choose the status, and lasts until the stream has ended."""
    job, progress = await run_in_threadpool(lambda: (jobs.get(id), jobs.progress(id)))
    watcher: Watcher = request.app.state.watcher
    with watcher.watching(request.state.caller, jobs, job, progress) as watch:
        yield watch


@router.get(
    "/{id}/events",
    response_class=Response,
    responses=problems(NotFound) | {200: _EVENTS, 204: _NO_MORE},
)
async def stream_events(
    watch: Annotated[Watch, Depends(_watch)], last_event_id: _LastEventId = 0
) -> Response:
    """From the job's start, each `progress` event, and the job itself in a `status` event for
    each change of status. The stream closes after the job ends."""
    job, progress = watch.reading.job, watch.reading.progress
    if job.finished and all(n <= last_event_id for n, _ in history(job, progress)):
        return Response(status_code=204)  # The one reply after which an EventSource stops quietly.
    return _EventStream(_chunks(watch, last_event_id), headers=_UNBUFFERED)


async def _chunks(watch: Watch, last_id: int) -> AsyncIterator[bytes]:
    # The reply has begun, so all that an error can do is close the stream.
    with suppress(NotFound, Unauthorized, Unavailable):
        async for job, progress in watch.follow():
            news = {number: event for number, event in history(job, progress) if number > last_id}
            last_id = max(news, default=last_id)
            yield b"".join(map(_encoded, news, news.values())) or KEEPALIVE_COMMENT


def _encoded(number: int, event: Job | Progress) -> bytes:
    kind = "status" if isinstance(event, Job) else "progress"
    return format_sse_event(event=kind, id=str(number), data_str=event.model_dump_json())
