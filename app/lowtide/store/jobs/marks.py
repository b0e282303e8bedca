"""How far many jobs have come, in one query whose reply does not grow with the queue."""

import json
from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import func, or_, select

from lowtide.contract.jobs import LIVE_STATUSES, Job, JobStatus
from lowtide.store.database import Database
from lowtide.store.jobs.history import ProgressEvent
from lowtide.store.tables import EventRow, JobRow


class Mark(NamedTuple):
    """A point in a job's life. A later one compares as greater."""

    is_over: bool
    attempts: int
    is_queued: bool
    progress_count: int

    @classmethod
    def of(cls, job: Job, progress: Sequence[ProgressEvent]) -> "Mark":
        return _mark(job.status, job.attempts, len(progress))


class Marks:
    def __init__(self, database: Database) -> None:
        self._database = database
        ids = database.json_array("ids")
        progress_count = select(func.count()).where(EventRow.job_id == JobRow.id).scalar_subquery()
        self._query = (
            select(ids.c.value, JobRow.status, JobRow.attempt, progress_count)
            .outerjoin_from(ids, JobRow, JobRow.id == ids.c.value)
            .where(or_(JobRow.id.is_(None), JobRow.status != "queued", JobRow.attempt > 0))
        )

    def read(self, job_ids: Collection[str]) -> dict[str, Mark]:
        """Leaves out the jobs that still wait for their first attempt. A deleted job is over."""
        with self._database.connection(atomic=False) as connection:
            rows = connection.execute(self._query, {"ids": json.dumps(list(job_ids))}).all()
        return {job_id: _mark(status, tries or 0, count) for job_id, status, tries, count in rows}


def _mark(status: JobStatus | None, attempts: int, progress_count: int) -> Mark:
    return Mark(status not in LIVE_STATUSES, attempts, status == "queued", progress_count)
