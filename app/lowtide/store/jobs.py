"""A tenant's jobs, as their owner sees them: submit, read, cancel and delete."""

import re
from collections.abc import Callable
from pathlib import Path
from uuid import uuid4

from sqlalchemy import select, update
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from lowtide.contract.errors import BadInput
from lowtide.contract.jobs import LIVE_STATUSES, Job, JobPage, JobQuery, JobRequest
from lowtide.contract.progress import Progress
from lowtide.contract.results import Result
from lowtide.contract.wording import suggestion
from lowtide.store.backends import Backends
from lowtide.store.cache import StoredResult, artifact_key, cache_key
from lowtide.store.errors import Conflict, NoGpuWorker, NotFound
from lowtide.store.heartbeats import Heartbeats
from lowtide.store.history import Report
from lowtide.store.idempotency import Ticket, once
from lowtide.store.listing import cursor_after, matching
from lowtide.store.loose import LooseBlobs
from lowtide.store.metrics import JOBS_FINISHED, count_cache_hits
from lowtide.store.quota import Quota
from lowtide.store.removal import delete_jobs, hold_needs
from lowtide.store.shares import enter_queue
from lowtide.store.tables import EventRow, JobRow, LabelRow, ResultRow, now
from lowtide.store.uploads import Uploads
from lowtide.store.webhooks.guard import Guard

_JOB_ID = re.compile("[0-9a-f]{32}")

ArtifactUrl = Callable[[str, str], str]
"""From a job's id and an artifact's name."""


class Jobs:
    def __init__(self, backends: Backends, tenant: str, artifact_url: ArtifactUrl) -> None:
        self._backends = backends
        self._transaction = backends.database.transaction
        self._tenant = tenant
        self._artifact_url = artifact_url
        self._all = select(JobRow, ResultRow).outerjoin(ResultRow).where(JobRow.tenant == tenant)

    def submit(self, request: JobRequest, idempotency_key: str | None = None) -> Job:
        """Answer from the cache if it can, and queue the job otherwise."""
        if idempotency_key is None:
            return self._submit(request, Ticket())
        ticket = Ticket.of(idempotency_key, request.model_dump(mode="json", exclude_defaults=True))
        database = self._backends.database
        return self.get(
            once(database, self._tenant, ticket, lambda: self._submit(request, ticket).id)
        )

    def _submit(self, request: JobRequest, ticket: Ticket) -> Job:
        if request.type == "evaluate":
            raise BadInput("Only a session makes evaluate jobs. Start one with POST /v1/sessions.")
        if request.webhook is not None:
            Guard(self._backends.settings.webhook_allow).check_url(request.webhook)
        uploads = Uploads(self._backends, self._tenant)
        if request.source_job_id is None:
            graph_name = uploads.get("graph", request.graph_id or "").name
        else:
            source = self._source(request.source_job_id, request.graph_id)
            request = request.model_copy(update={"graph_id": source.graph_id})
            graph_name = source.graph_name
        if request.inputs_id is not None:
            uploads.get("tensors", request.inputs_id)
        key = cache_key(request)
        if key and (result := self._backends.cache.find(self._tenant, key)):
            try:
                return self._insert(request, ticket, graph_name, key, result)
            except IntegrityError:
                self._backends.cache.forget(self._tenant, key)
        if request.device == "cuda" and not Heartbeats(self._backends).any_alive("cuda"):
            raise NoGpuWorker(
                "The job asks for the device cuda, and no GPU worker is running. Set device to "
                "cpu, or have the service's operator start `lowtide worker --device cuda`."
            )
        job = self._insert(request, ticket, graph_name, key, None)
        self._backends.wakeups.send(job.id)
        return job

    def get(self, job_id: str) -> Job:
        with self._transaction() as session:
            return self._view(*self._find(session, job_id))

    def page(self, query: JobQuery) -> JobPage:
        limit = query.limit
        with self._transaction() as session:
            rows = session.execute(matching(self._tenant, query).limit(limit + 1)).all()
        return JobPage(
            items=[self._view(job, _stored(result)) for job, result in rows[:limit]],
            next_cursor=cursor_after(rows[limit - 1][0]) if len(rows) > limit else None,
        )

    def reports(self, job_id: str, skipped: int = 0) -> list[Report]:
        query = select(EventRow).filter_by(tenant=self._tenant, job_id=job_id)
        with self._transaction() as session:
            rows = session.scalars(query.order_by(EventRow.id).offset(skipped))
            return [Report(row.attempt, Progress.model_validate(row.progress)) for row in rows]

    def artifact_key(self, job_id: str, name: str) -> str:
        with self._transaction() as session:
            job, result = self._find(session, job_id)
        if result is None:
            raise NotFound(f"Job {job_id} has no artifacts: its status is {job.status}.")
        if name not in result.artifacts:
            hint = suggestion(name, result.artifacts)
            raise NotFound(f"Job {job_id} has no artifact {name[:80]!r}. {hint}")
        return artifact_key(self._tenant, result.id, name)

    def cancel(self, job_id: str) -> Job:
        """The row changes at once. Its worker then fails to renew the lease, and kills the job."""
        with self._transaction() as session:
            position = self._find(session, job_id)[0].position
            stopped = session.scalar(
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
        with self._transaction() as session:
            job, _ = self._find(session, job_id)
            if job.status in LIVE_STATUSES:
                raise Conflict(f"Job {job_id} is {job.status}. Cancel it, then delete it.")
            keys = delete_jobs(self._backends, session, JobRow.position == job.position)
            readers = select(JobRow.id).where(
                JobRow.status.in_(LIVE_STATUSES), JobRow.source_job_id == job_id
            )
            if reader := session.scalar(readers.limit(1)):
                raise Conflict(f"Job {reader} still needs this model. Wait for it, or cancel it.")
        LooseBlobs(self._backends).discard(*keys)

    def _source(self, job_id: str, graph_id: str | None) -> JobRow:
        """The job, if it has made a model that can be run."""
        with self._transaction() as session:
            job, result = self._find(session, job_id)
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

    def _insert(
        self,
        request: JobRequest,
        ticket: Ticket,
        graph_name: str,
        key: str | None,
        result: StoredResult | None,
    ) -> Job:
        row = JobRow(
            id=uuid4().hex,
            tenant=self._tenant,
            status="queued",
            graph_name=graph_name,
            device=request.device,
            cache_key=key,
            created_at=now(),
            **vars(ticket),
            **request.model_dump(mode="json"),
        )
        if result is not None:
            row.status, row.cached, row.result_id = "succeeded", True, result.id
            row.finished_at = row.created_at
        with self._transaction() as session:
            if result is None:
                Quota(self._backends, self._tenant).enforce(session)
                enter_queue(self._backends, session, self._tenant)
            session.add(row)
            session.flush()
            if result is None:
                hold_needs(session, row)
            place = {"tenant": row.tenant, "created_at": row.created_at, "position": row.position}
            session.add_all(LabelRow(name=n, value=v, **place) for n, v in request.labels.items())
        if result is not None:
            count_cache_hits(self._backends.tallies)
        return self._view(row, result)

    def _find(self, session: Session, job_id: str) -> tuple[JobRow, StoredResult | None]:
        query = self._all.where(JobRow.id == job_id)
        if _JOB_ID.fullmatch(job_id) and (found := session.execute(query).first()):
            return found[0], _stored(found[1])
        raise NotFound(f"There is no job {job_id[:80]!r}. GET /v1/jobs lists those that there are.")

    def _view(self, row: JobRow, result: StoredResult | None) -> Job:
        names = result.artifacts if result else []
        derived = {
            "attempts": row.attempt,
            "result": result and result.document,
            "artifacts": {name: self._artifact_url(row.id, name) for name in names},
        }
        columns = {name: getattr(row, name) for name in Job.model_fields.keys() - derived.keys()}
        return Job.model_validate(columns | derived)


def copy_artifacts(backends: Backends, tenant: str, job_id: str, folder: Path) -> Path:
    """Make `folder` what the job's own output folder was."""
    query = select(ResultRow).join(JobRow).where(JobRow.tenant == tenant, JobRow.id == job_id)
    with backends.database.transaction() as session:
        result = session.scalar(query)
    if result is None:
        raise NotFound(f"Job {job_id} has been deleted, with its model. Optimize the graph again.")
    folder.mkdir()
    for name in result.artifacts:
        backends.blobs.get_file(artifact_key(tenant, result.id, name), folder / name)
    return folder


def _stored(row: ResultRow | None) -> StoredResult | None:
    return None if row is None else StoredResult.of(row)
