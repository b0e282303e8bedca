"""A job's events, numbered alike for every reader.

Only progress is stored. The changes of status follow from the job's row: each attempt was queued,
then ran and reported its progress, and after the last attempt comes the job as it stands.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lowtide.contract.jobs import Job, JobStatus
from lowtide.contract.progress import Progress


@dataclass(frozen=True)
class ProgressEvent:
    attempt: int
    progress: Progress


def history(job: Job, progress: Sequence[ProgressEvent]) -> Iterator[tuple[int, Job | Progress]]:
    """`progress` must have been read after `job`. A later reading only adds to the events."""
    past = [event for n in range(1, job.attempts + 1) for event in _attempt(job, n, progress)]
    yield from enumerate(past, start=1)
    if job.status == "queued":
        yield len(past) + 1, job
    elif job.finished:
        # One number is left out: a reader may have seen the job queued before it ended.
        yield len(past) + 2, job


def _attempt(job: Job, attempt: int, progress: Sequence[ProgressEvent]) -> Iterator[Job | Progress]:
    yield _as_it_was(job, "queued", attempt - 1)
    yield _as_it_was(job, "running", attempt)
    yield from (event.progress for event in progress if event.attempt == attempt)


def _as_it_was(job: Job, status: JobStatus, attempts: int) -> Job:
    unset = dict.fromkeys(["progress", "result", "error", "finished_at"])
    started_at = job.started_at if attempts == job.attempts else None
    then = {"status": status, "attempts": attempts, "started_at": started_at}
    return job.model_copy(update=unset | then | {"cached": False, "artifacts": {}})
