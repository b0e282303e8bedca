"""Makes the row of a new job: one that has ended, for a cache hit, or else a queued one."""

from dataclasses import dataclass
from typing import Any, NamedTuple
from uuid import uuid4

from sqlalchemy import ScalarSelect, bindparam, func, insert, select
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import InstrumentedAttribute

from lowtide.contract.jobs import JobRequest
from lowtide.store.backends import Backends
from lowtide.store.caches.results import StoredResult, cache_key
from lowtide.store.errors import NoGpuWorker
from lowtide.store.jobs.idempotency import Ticket
from lowtide.store.jobs.removal import hold_needs, just_deleted
from lowtide.store.monitoring.metrics import count_cache_hits
from lowtide.store.queue.heartbeats import Heartbeats
from lowtide.store.queue.shares import enter_queue
from lowtide.store.quota import Quota
from lowtide.store.tables import JobRow, LabelRow, UploadKind, UploadRow, now
from lowtide.store.uploads import Uploads


def _of_upload(column: InstrumentedAttribute[str], kind: UploadKind) -> ScalarSelect[str]:
    """It locks the row, as `hold_needs` does."""
    upload = select(column).filter_by(tenant=bindparam("owner"), kind=kind, id=bindparam(kind))
    return upload.with_for_update(read=True, key_share=True).scalar_subquery()


_INSERT_HIT = (
    insert(JobRow)
    .values(graph_name=func.coalesce(bindparam("source_name"), _of_upload(UploadRow.name, "graph")))
    .values(inputs_id=_of_upload(UploadRow.id, "tensors"))
    .returning(JobRow.position, JobRow.graph_name, JobRow.inputs_id)
)

Columns = dict[str, Any]


class Submitted(NamedTuple):
    columns: Columns
    result: StoredResult | None


@dataclass(frozen=True)
class Submission:
    backends: Backends
    tenant: str
    request: JobRequest
    ticket: Ticket
    source_name: str | None
    """The name of the source job's graph, whose upload may be gone."""

    def record(self) -> Submitted:
        request, cache = self.request, self.backends.cache
        if request.inputs_id is not None:
            Uploads(self.backends, self.tenant).get("tensors", request.inputs_id)
        key = cache_key(request)
        for _ in range(2):  # Behind an entry that is out of date there may be a newer result.
            if not (key and (result := cache.find(self.tenant, key))):
                break
            try:
                return Submitted(self._hit(key, result), result)
            except IntegrityError:  # The result or the graph is gone, or the ticket is taken.
                cache.forget(self.tenant, key)
        return Submitted(self._queue(key), None)

    def _hit(self, key: str, result: StoredResult) -> Columns:
        """Without labels this is one statement, which also looks the uploads up."""
        request = self.request
        columns = self._columns(key) | {"status": "succeeded", "cached": True}
        columns |= {"result_id": result.id, "finished_at": columns["created_at"]}
        given = columns | {"owner": self.tenant, "source_name": self.source_name}
        given |= {"graph": request.graph_id, "tensors": given.pop("inputs_id")}
        atomic = bool(request.labels or request.inputs_id)
        with self.backends.database.connection(atomic=atomic) as connection:
            position, columns["graph_name"], inputs_id = connection.execute(
                _INSERT_HIT, given
            ).one()
            if inputs_id != request.inputs_id:
                raise just_deleted(f"The upload {request.inputs_id}")
            if request.labels:
                connection.execute(insert(LabelRow), _label_rows(position, columns))
        count_cache_hits(self.backends.tallies)
        return columns

    def _queue(self, key: str | None) -> Columns:
        backends, tenant, request = self.backends, self.tenant, self.request
        uploads = Uploads(backends, tenant)
        graph_name = self.source_name or uploads.get("graph", request.graph_id or "").name
        if request.device == "cuda" and not Heartbeats(backends).any_alive("cuda"):
            raise NoGpuWorker(
                "The job asks for the device cuda, and no GPU worker is running. Set device to "
                "cpu, or have the service's operator start `lowtide worker --device cuda`."
            )
        columns = self._columns(key) | {
            "status": "queued",
            "cached": False,
            "graph_name": graph_name,
        }
        row = JobRow(**columns)
        with backends.database.transaction() as tx:
            Quota(backends, tenant).enforce(tx)
            enter_queue(backends, tx, tenant)
            tx.add(row)
            hold_needs(tx, row)
            if row.labels:
                tx.execute(insert(LabelRow), _label_rows(row.position, columns))
        backends.wakeups.send(row.id)
        return columns

    def _columns(self, key: str | None) -> Columns:
        return {
            "id": uuid4().hex,
            "tenant": self.tenant,
            "device": self.request.device,
            "cache_key": key,
            "attempt": 0,
            "created_at": now(),
            **vars(self.ticket),
            **self.request.model_dump(mode="json"),
        }


def _label_rows(position: int, job: Columns) -> list[Columns]:
    place = {"tenant": job["tenant"], "created_at": job["created_at"], "position": position}
    return [place | {"name": name, "value": value} for name, value in job["labels"].items()]
