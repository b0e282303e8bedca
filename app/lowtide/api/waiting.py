"""`Prefer: wait` (RFC 7240), which holds a reply until its job has ended."""

import asyncio
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Header, Request, Response
from fastapi.concurrency import run_in_threadpool

from lowtide.api.dependencies import tenant_jobs
from lowtide.api.problems import Relayed, problems
from lowtide.api.watcher import Watch, Watcher
from lowtide.contract.jobs import Job, JobRequest
from lowtide.store.errors import OverLimit, Unavailable
from lowtide.store.jobs import Jobs

_MOST_WAIT_SECONDS = 3600
_ANSWER_SECONDS = 60
_WAIT = re.compile(r'(?:^|[,;])\s*wait\s*=\s*"?([0-9]+(?:\.[0-9]+)?)', re.IGNORECASE)


@dataclass
class _Waiter:
    request: Request
    response: Response
    jobs: Jobs
    seconds: float

    async def wait_for(self, job: Job) -> Job:
        """Raises Unauthorized once the caller's key is revoked."""
        if job.finished or not self.seconds:
            return job
        watcher: Watcher = self.request.app.state.watcher
        with watcher.watching(self.request.state.caller, self.jobs, job) as watch:
            ending = asyncio.create_task(self._end_in_time(watch))
            try:
                async for latest, _ in watch.follow():
                    job = latest
            finally:
                ending.cancel()
        return job

    async def _end_in_time(self, watch: Watch) -> None:
        """Or sooner, if the caller hangs up."""
        with suppress(TimeoutError):
            async with asyncio.timeout(self.seconds):
                while (await self.request.receive())["type"] != "http.disconnect":
                    pass
        watch.end()

    async def submit(self, work: JobRequest, idempotency_key: str | None) -> Job:
        return await self.submitted(
            await run_in_threadpool(self.jobs.submit, work, idempotency_key)
        )

    async def submitted(self, job: Job) -> Job:
        """The reply to a submit: 200 if the job is over by then, and 202 if it is not."""
        # The job is accepted, and an error would have it sent again.
        with suppress(OverLimit, Unavailable):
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
