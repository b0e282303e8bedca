"""A tenant's jobs, as their owner sees them: submit, read, cancel and delete."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from sqlalchemy import bindparam, select, update

from lowtide.contract.errors import BadInput
from lowtide.contract.jobs import LIVE_STATUSES, Job, JobPage, JobQuery, JobRequest
from lowtide.contract.progress import Progress
from lowtide.contract.results import Result
from lowtide.contract.wording import suggestion
from lowtide.store.backends import Backends
from lowtide.store.blobs.loose import LooseBlobs
from lowtide.store.caches.results import StoredResult, artifact_key
from lowtide.store.database import Transaction
from lowtide.store.errors import Conflict, NotFound
from lowtide.store.jobs.history import ProgressEvent
from lowtide.store.jobs.idempotency import Ticket, once
from lowtide.store.jobs.listing import cursor_after, matching
from lowtide.store.jobs.removal import delete_jobs
from lowtide.store.jobs.submitting import Columns, Submission
from lowtide.store.monitoring.metrics import JOBS_FINISHED
from lowtide.store.tables import EventRow, JobRow, ResultRow, now
from lowtide.store.webhooks.guard import Guard

_JOB_ID = re.compile("[0-9a-f]{32}")
_ONE = (
    select(JobRow, ResultRow)
    .outerjoin(ResultRow)
    .where(JobRow.tenant == bindparam("tenant"), JobRow.id == bindparam("id"))
)
_NOT_YET = dict.fromkeys(["progress", "error", "started_at", "finished_at"])

ArtifactUrl = Callable[[str, str], str]
"""From a job's id and an artifact's name."""


class Jobs:
    def __init__(self, backends: Backends, tenant: str, artifact_url: ArtifactUrl) -> None:
        self._backends = backends
        self._transaction = backends.database.transaction
        self._tenant = tenant
        self._artifact_url = artifact_url

    def submit(self, request: JobRequest, idempotency_key: str | None = None) -> Job:
        """Answer from the cache if it can, and queue the job otherwise."""
        if idempotency_key is None:
            return self._submit(request, Ticket())
        ticket = Ticket.of(idempotency_key, request.model_dump(mode="json", exclude_defaults=True))
        submit = partial(self._submit, request, ticket)
        return once(self._backends.database, self._tenant, ticket, submit, self.get)

    def _submit(self, request: JobRequest, ticket: Ticket) -> Job:
        if request.type == "evaluate":
            raise BadInput("Only a session makes evaluate jobs. Start one with POST /v1/sessions.")
        if request.webhook is not None:
            Guard(self._backends.settings.webhook_allow).check_url(request.webhook)
        source_name = None
        if request.source_job_id is not None:
            source = self._source(request.source_job_id, request.graph_id)
            request = request.model_copy(update={"graph_id": source.graph_id})
            source_name = source.graph_name
        submission = Submission(self._backends, self._tenant, request, ticket, source_name)
        columns, result = submission.record()
        return self._view(columns | {"options": request.options}, result)

    def get(self, job_id: str) -> Job:
        with self._transaction() as tx:
            job, result = self._find(tx, job_id)
        return self._view(vars(job), result)

    def with_own_links(self, job: Job) -> Job:
        """For a job that another request read, which may have come in at another address."""
        links = {name: self._artifact_url(job.id, name) for name in job.artifacts}
        return job.model_copy(update={"artifacts": links}) if links else job

    def page(self, query: JobQuery) -> JobPage:
        limit = query.limit
        with self._transaction() as tx:
            rows = tx.execute(matching(self._tenant, query).limit(limit + 1)).all()
        return JobPage(
            items=[self._view(vars(job), _stored(result)) for job, result in rows[:limit]],
            next_cursor=cursor_after(rows[limit - 1][0]) if len(rows) > limit else None,
        )

    def progress(self, job_id: str, skipped: int = 0) -> list[ProgressEvent]:
        query = select(EventRow).filter_by(tenant=self._tenant, job_id=job_id)
        with self._transaction() as tx:
            rows = tx.scalars(query.order_by(EventRow.id).offset(skipped))
            return [
                ProgressEvent(row.attempt, Progress.model_validate(row.progress)) for row in rows
            ]

    def artifact_key(self, job_id: str, name: str) -> str:
        with self._transaction() as tx:
            job, result = self._find(tx, job_id)
        if result is None:
            raise NotFound(f"Job {job_id} has no artifacts: its status is {job.status}.")
        if name not in result.artifacts:
            hint = suggestion(name, result.artifacts)
            raise NotFound(f"Job {job_id} has no artifact {name[:80]!r}. {hint}")
        return artifact_key(self._tenant, result.id, name)

    def cancel(self, job_id: str) -> Job:
        """The row changes at once. Its worker then fails to renew the lease, and kills the job."""
        with self._transaction() as tx:
            position = self._find(tx, job_id)[0].position
            stopped = tx.scalar(
                update(JobRow)
                .where(JobRow.position == position, JobRow.status.in_(LIVE_STATUSES))
                .values(
                    status="canceled", finished_at=now(), lease_expires_epoch=None, progress=None
                )
                .returning(JobRow.id)
            )
        if stopped:
            JOBS_FINISHED.add(self._backends.tallies, "canceled")
        if (job := self.get(job_id)).status != "canceled":
            raise Conflict(f"Job {job_id} has already {job.status}, so there is nothing to cancel.")
        return job

    def delete(self, job_id: str) -> None:
        with self._transaction() as tx:
            job, _ = self._find(tx, job_id)
            if job.status in LIVE_STATUSES:
                raise Conflict(f"Job {job_id} is {job.status}. Cancel it, then delete it.")
            keys = delete_jobs(self._backends, tx, JobRow.position == job.position)
            readers = select(JobRow.id).where(
                JobRow.status.in_(LIVE_STATUSES), JobRow.source_job_id == job_id
            )
            if reader := tx.scalar(readers.limit(1)):
                raise Conflict(f"Job {reader} still needs this model. Wait for it, or cancel it.")
        LooseBlobs(self._backends).discard(*keys)

    def _source(self, job_id: str, graph_id: str | None) -> JobRow:
        """The job, if it has made a model that can be run."""
        with self._transaction() as tx:
            job, result = self._find(tx, job_id)
        if result is None:
            raise Conflict(
                f"Job {job_id} has no model to run: its status is {job.status}. "
                "Name an optimize job that has succeeded."
            )
        if not (isinstance(result.document, Result) and result.document.kind == "onnx"):
            raise BadInput(f"Job {job_id} made no model. Name a job that optimized an ONNX model.")
        if graph_id not in (None, job.graph_id):
            raise BadInput(f"Job {job_id} optimized another graph. Leave graph_id out.")
        return job

    def _find(self, tx: Transaction, job_id: str) -> tuple[JobRow, StoredResult | None]:
        given = {"tenant": self._tenant, "id": job_id}
        if _JOB_ID.fullmatch(job_id) and (found := tx.execute(_ONE, given).first()):
            return found[0], _stored(found[1])
        raise NotFound(f"There is no job {job_id[:80]!r}. GET /v1/jobs lists those that there are.")

    def _view(self, columns: Columns, result: StoredResult | None) -> Job:
        names = result.artifacts if result else []
        derived = {
            "attempts": columns["attempt"],
            "result": result and result.document,
            "artifacts": {name: self._artifact_url(columns["id"], name) for name in names},
        }
        return Job.model_validate(_NOT_YET | columns | derived)


def copy_artifacts(backends: Backends, tenant: str, job_id: str, folder: Path) -> Path:
    """Make `folder` what the job's own output folder was."""
    query = select(ResultRow).join(JobRow).where(JobRow.tenant == tenant, JobRow.id == job_id)
    with backends.database.transaction() as tx:
        result = tx.scalar(query)
    if result is None:
        raise NotFound(f"Job {job_id} has been deleted, with its model. Optimize the graph again.")
    folder.mkdir()
    for name in result.artifacts:
        backends.blobs.get_file(artifact_key(tenant, result.id, name), folder / name)
    return folder


def _stored(row: ResultRow | None) -> StoredResult | None:
    return None if row is None else StoredResult.of(row)
