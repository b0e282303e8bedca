"""Jobs, and the rows that a job makes."""

from datetime import datetime

from sqlalchemy import BigInteger, Double, ForeignKey, Index, TextClause, text
from sqlalchemy.orm import Mapped, mapped_column

from lowtide.contract.jobs import JobStatus, JobType
from lowtide.contract.running import Device
from lowtide.store.tables.base import Document, Serial, Table, now

AWAITS_DELIVERY = text("webhook IS NOT NULL AND delivery IS NULL AND finished_at IS NOT NULL")
"""Jobs that have ended, and whose webhook is not yet queued."""

IS_QUICK = text("status = 'queued' AND type = 'inspect' AND attempt = 0")
"""Jobs that a busy worker may run beside its own. One that fails to fit there waits its turn."""

_RUNNING = text("status = 'running'")
_KEYED = text("idempotency_key IS NOT NULL")


def _partial(name: str, *columns: str, where: TextClause, unique: bool = False) -> Index:
    return Index(name, *columns, unique=unique, postgresql_where=where, sqlite_where=where)


class JobRow(Table):
    __tablename__ = "jobs"
    __table_args__ = (
        # Listing, by each filter.
        Index(None, "tenant", "created_at", "position"),
        Index(None, "tenant", "status", "created_at", "position"),
        Index(None, "tenant", "type", "created_at", "position"),
        Index(None, "tenant", "graph_id", "created_at", "position"),
        # Submitting and claiming.
        Index(None, "status", "position"),
        Index(None, "status", "device", "tenant", "position"),
        _partial("ix_jobs_idempotency_key", "tenant", "idempotency_key", where=_KEYED, unique=True),
        _partial("ix_jobs_running_twin", "tenant", "cache_key", where=_RUNNING, unique=True),
        _partial("ix_jobs_quick", "status", "type", "tenant", "position", where=IS_QUICK),
        # Retention and webhooks.
        Index(None, "finished_at"),
        _partial("ix_jobs_source_job_id", "source_job_id", where=text("source_job_id IS NOT NULL")),
        _partial("ix_jobs_inputs_id", "inputs_id", where=text("inputs_id IS NOT NULL")),
        _partial("ix_jobs_awaiting_delivery", "finished_at", where=AWAITS_DELIVERY),
        {"sqlite_autoincrement": True},
    )

    position: Mapped[int] = mapped_column(Serial, primary_key=True)
    id: Mapped[str] = mapped_column(unique=True)
    tenant: Mapped[str]
    type: Mapped[JobType]
    status: Mapped[JobStatus]
    graph_id: Mapped[str]
    graph_name: Mapped[str]
    source_job_id: Mapped[str | None]
    inputs_id: Mapped[str | None]
    device: Mapped[Device] = mapped_column(server_default="cpu")
    options: Mapped[Document]
    labels: Mapped[Document] = mapped_column(default=dict)
    webhook: Mapped[str | None]
    delivery: Mapped[Document | None]
    idempotency_key: Mapped[str | None]
    request_hash: Mapped[str | None]
    cache_key: Mapped[str | None]
    """Jobs with the same one are twins: one runs, and the others take its result."""
    cached: Mapped[bool] = mapped_column(default=False)
    attempt: Mapped[int] = mapped_column(default=0)
    crashes: Mapped[int] = mapped_column(default=0)
    lease_expires_epoch: Mapped[float | None] = mapped_column(Double)
    progress: Mapped[Document | None]
    result_id: Mapped[str | None] = mapped_column(ForeignKey("results.id"), index=True)
    error: Mapped[Document | None]
    created_at: Mapped[datetime] = mapped_column(default=now)
    started_at: Mapped[datetime | None]
    finished_at: Mapped[datetime | None]


class LabelRow(Table):
    """An index of `JobRow.labels`, with copies of the columns that a listing goes by."""

    __tablename__ = "labels"
    __table_args__ = (Index(None, "tenant", "name", "value", "created_at", "position"),)

    position: Mapped[int] = mapped_column(
        BigInteger, ForeignKey("jobs.position", ondelete="CASCADE"), primary_key=True
    )
    name: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[str]
    tenant: Mapped[str]
    created_at: Mapped[datetime]


class EventRow(Table):
    """A job's progress. Its changes of status are not stored: see `jobs.history`."""

    __tablename__ = "events"
    __table_args__ = (Index(None, "job_id", "id"), {"sqlite_autoincrement": True})

    id: Mapped[int] = mapped_column(Serial, primary_key=True)
    tenant: Mapped[str]
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"))
    attempt: Mapped[int]
    progress: Mapped[Document]
    created_at: Mapped[datetime] = mapped_column(default=now)


class ResultRow(Table):
    """What a job made. The job that ran and every cache hit on it share this row."""

    __tablename__ = "results"
    __table_args__ = (Index(None, "tenant", "cache_key"), Index(None, "tenant", "size_bytes"))

    id: Mapped[str] = mapped_column(primary_key=True)
    tenant: Mapped[str]
    cache_key: Mapped[str | None]
    """None if no later request may have this result."""
    seal: Mapped[str]
    document: Mapped[Document]
    artifacts: Mapped[list[str]]
    size_bytes: Mapped[int] = mapped_column(BigInteger)
    created_at: Mapped[datetime] = mapped_column(default=now)


class DeliveryRow(Table):
    """A webhook that is still to be delivered. It may outlive its job."""

    __tablename__ = "deliveries"

    job_id: Mapped[str] = mapped_column(primary_key=True)
    tenant: Mapped[str]
    url: Mapped[str]
    body: Mapped[str]
    attempts: Mapped[int] = mapped_column(default=0)
    due_epoch: Mapped[float] = mapped_column(Double, default=0.0, index=True)
