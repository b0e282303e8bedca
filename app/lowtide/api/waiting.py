"""Following a job while it runs, for `Prefer: wait` (RFC 7240) and for event streams."""

import asyncio
import math
import re
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Header, Request, Response
from fastapi.concurrency import run_in_threadpool

from lowtide.api.dependencies import tenant_jobs
from lowtide.api.problems import Relayed, problems
from lowtide.contract.jobs import Job, JobRequest
from lowtide.store.errors import OverLimit, Unavailable
from lowtide.store.jobs import Jobs

_FIRST_POLL_SECONDS = 0.02
_LONGEST_POLL_SECONDS = 0.25
_MOST_WAIT_SECONDS = 3600
_ANSWER_SECONDS = 60
_WAIT = re.compile(r'(?:^|[,;])\s*wait\s*=\s*"?([0-9]+(?:\.[0-9]+)?)', re.IGNORECASE)


async def follow(
    request: Request, jobs: Jobs, job: Job, seconds: float = math.inf
) -> AsyncIterator[Job]:
    """The job now and after each poll, until it ends, time is up or the server is stopping.

    Raises Unauthorized once the caller's key is revoked.
    """

    def reread() -> Job:
        latest = jobs.get(job.id)
        request.state.identify()  # After the read, so that nothing later than a revoking is told.
        return latest

    deadline, pause = time.monotonic() + seconds, _FIRST_POLL_SECONDS
    yield job
    while not (job.finished or request.app.state.stop.is_set()):
        if (left := deadline - time.monotonic()) <= 0:
            return
        await asyncio.sleep(min(pause, left))
        pause = min(pause * 1.1, _LONGEST_POLL_SECONDS)
        yield (job := await run_in_threadpool(reread))


@dataclass
class _Waiter:
    request: Request
    response: Response
    jobs: Jobs
    seconds: float

    async def wait_for(self, job: Job) -> Job:
        if job.finished:
            return job
        async for latest in follow(self.request, self.jobs, job, self.seconds):
            job = latest
            if await self.request.is_disconnected():
                break
        return job

    async def submit(self, work: JobRequest, idempotency_key: str | None) -> Job:
        return await self.submitted(
            await run_in_threadpool(self.jobs.submit, work, idempotency_key)
        )

    async def submitted(self, job: Job) -> Job:
        """The reply to a submit: 200 if the job is over by then, and 202 if it is not."""
        with suppress(Unavailable):  # The job is accepted, and a 503 would have it sent again.
            job = await self.wait_for(job)
        self.response.status_code = 200 if job.finished else 202
        self.response.headers["Location"] = f"{self.request.base_url}v1/jobs/{job.id}"
        return job

    async def answered(self, job: Job) -> Job:
        """As `submitted`, but it waits unasked, and the job's error is the call's."""
        if not _WAIT.search(self.request.headers.get("prefer", "")):
            self.seconds = _ANSWER_SECONDS
        if (job := await self.submitted(job)).error is not None:
            raise Relayed(job.error)
        return job


async def _waiter(
    request: Request,
    response: Response,
    prefer: Annotated[
        str | None,
        Header(description="`wait=60` holds the reply until the job ends or 60 seconds pass."),
    ] = None,
) -> _Waiter:
    match, jobs = _WAIT.search(prefer or ""), await tenant_jobs(request)
    return _Waiter(
        request, response, jobs, min(float(match[1]), _MOST_WAIT_SECONDS) if match else 0
    )


Waiter = Annotated[_Waiter, Depends(_waiter)]

IdempotencyKey = Annotated[
    str | None,
    Header(
        min_length=1,
        max_length=255,
        pattern="^[ -~]+$",
        description="A repeat of the request with this key gets the same job, and makes no other.",
    ),
]

SUBMIT_RESPONSES: dict[int | str, dict[str, object]] = {
    200: {"model": Job, "description": "The job has ended: see its `status`."},
    202: {"description": "The job is queued or running."},
    **problems(OverLimit),
}
