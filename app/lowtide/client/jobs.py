"""A job, typed by its result."""

import re
from http import HTTPStatus
from typing import Generic

from typing_extensions import TypeVar

from lowtide.client.errors import error_of, failure
from lowtide.contract import jobs as wire
from lowtide.contract.errors import BadInput
from lowtide.contract.record import Record

_Result = TypeVar(
    "_Result", bound=wire.JobResult | None, default=wire.JobResult | None, covariant=True
)


class Job(wire.Job, Generic[_Result]):
    """A job as the server last described it. A `Job[Result]` is one that has optimized a graph."""

    result: _Result


class JobPage(Record):
    items: list[Job]
    next_cursor: str | None


def route_of(job: Job | str) -> str:
    job_id = job if isinstance(job, str) else job.id
    if not re.fullmatch(r"[\w-]+", job_id, re.ASCII):
        raise BadInput(f"{job_id!r} is no job's id. `lowtide jobs` lists those that there are.")
    return f"/v1/jobs/{job_id}"


def succeeded(job: Job) -> Job:
    """The job, or else an error that says how it stands."""
    if job.error is not None:
        raise error_of(job.error)
    if not job.finished:
        raise failure(HTTPStatus.CONFLICT, f"Job {job.id} is still {job.status}. Wait for it.")
    if job.status != "succeeded":
        raise failure(HTTPStatus.CONFLICT, f"Job {job.id} was {job.status}. Submit it again.")
    return job
