"""The database's schema. Every change here needs a migration in lowtide_migrations."""

from datetime import UTC, datetime
from typing import Any, Literal

from sqlalchemy import (
    JSON,
    BigInteger,
    DateTime,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    String,
    TextClause,
    TypeDecorator,
    text,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from lowtide.contract.jobs import JobStatus, JobType
from lowtide.contract.running import Device

DEFAULT_TENANT = "default"

UploadKind = Literal["graph", "tensors"]
Document = dict[str, Any]

# SQLite numbers rows by itself only in a column of exactly this type.
_Serial = BigInteger().with_variant(Integer(), "sqlite")

_RUNNING = text("status = 'running'")
_KEYED = text("idempotency_key IS NOT NULL")
_RUNS_A_MODEL = text("source_job_id IS NOT NULL")
_HAS_INPUTS = text("inputs_id IS NOT NULL")
UNTOLD = text("webhook IS NOT NULL AND delivery IS NULL AND finished_at IS NOT NULL")
"""Jobs that have ended, and whose webhook is not yet queued."""


def _partial(name: str, *columns: str, where: TextClause) -> Index:
    return Index(name, *columns, postgresql_where=where, sqlite_where=where)


class _Utc(TypeDecorator[datetime]):
    """SQLite drops the zone, and Postgres answers in the server's."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=value.tzinfo or UTC).astimezone(UTC)


def now() -> datetime:
    return datetime.now(UTC)


class Table(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        }
    )
    type_annotation_map = {  # noqa: RUF012
        datetime: _Utc,
        Document: JSON(none_as_null=True),
        list[str]: JSON,
        Device: String,
        JobStatus: String,
        JobType: String,
        UploadKind: String,
    }


class KeyRow(Table):
    __tablename__ = "keys"

    id: Mapped[str] = mapped_column(primary_key=True)
    digest: Mapped[str] = mapped_column(unique=True)
    tenant: Mapped[str | None]
    operator: Mapped[bool]
    created_at: Mapped[datetime] = mapped_column(default=now)
    revoked_at: Mapped[datetime | None]


class TallyRow(Table):
    __tablename__ = "tallies"

    name: Mapped[str] = mapped_column(primary_key=True)
    labels: Mapped[str] = mapped_column(primary_key=True)
    """Their values, as a JSON array."""
    total: Mapped[float] = mapped_column(Double)


class UploadRow(Table):
    __tablename__ = "uploads"

    tenant: Mapped[str] = mapped_column(primary_key=True)
    kind: Mapped[UploadKind] = mapped_column(primary_key=True)
    id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str]
    size_bytes: Mapped[int] = mapped_column(BigInteger)
    blob_key: Mapped[str]
    created_at: Mapped[datetime] = mapped_column(default=now)
    sent_at: Mapped[datetime | None] = mapped_column(default=now, index=True)
    """When it was last sent."""


class LooseBlobRow(Table):
    """A key in the blob store that is being written, or is `doomed` to be removed. See `loose`."""

    __tablename__ = "loose_blobs"

    key: Mapped[str] = mapped_column(primary_key=True)
    doomed: Mapped[bool]
    touched_at: Mapped[datetime]


class ResultRow(Table):
    """What one run made. The job that ran and every cache hit on it share this row."""

    __tablename__ = "results"
    __table_args__ = (Index(None, "tenant", "cache_key"), Index(None, "tenant", "size_bytes"))

    id: Mapped[str] = mapped_column(primary_key=True)
    tenant: Mapped[str]
    cache_key: Mapped[str]
    """Empty if no later request may have this result."""
    seal: Mapped[str] = mapped_column(server_default="")
    document: Mapped[Document]
    artifacts: Mapped[list[str]]
    size_bytes: Mapped[int] = mapped_column(BigInteger)
    created_at: Mapped[datetime] = mapped_column(default=now)


class PlanRow(Table):
    __tablename__ = "plans"

    tenant: Mapped[str] = mapped_column(primary_key=True)
    key: Mapped[str] = mapped_column(primary_key=True)
    entry: Mapped[bytes]
    used_at: Mapped[datetime] = mapped_column(index=True)


class JobRow(Table):
    __tablename__ = "jobs"
    __table_args__ = (
        Index(None, "tenant", "created_at", "position"),
        Index(None, "tenant", "status", "created_at", "position"),
        Index(None, "tenant", "type", "created_at", "position"),
        Index(None, "tenant", "graph_id", "created_at", "position"),
        Index(None, "status", "position"),
        Index(None, "status", "device", "tenant", "position"),
        Index(
            "ix_jobs_idempotency_key",
            "tenant",
            "idempotency_key",
            unique=True,
            postgresql_where=_KEYED,
            sqlite_where=_KEYED,
        ),
        Index(None, "finished_at"),
        _partial("ix_jobs_source_job_id", "source_job_id", where=_RUNS_A_MODEL),
        _partial("ix_jobs_inputs_id", "inputs_id", where=_HAS_INPUTS),
        _partial("ix_jobs_untold", "finished_at", where=UNTOLD),
        Index(
            "ix_jobs_running_twin",
            "tenant",
            "cache_key",
            unique=True,
            postgresql_where=_RUNNING,
            sqlite_where=_RUNNING,
        ),
        {"sqlite_autoincrement": True},
    )

    position: Mapped[int] = mapped_column(_Serial, primary_key=True)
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
    labels: Mapped[Document] = mapped_column(server_default="{}")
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


class GateRow(Table):
    """A tenant's way into the queue, or onto one device's workers. See `shares`."""

    __tablename__ = "gates"

    tenant: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    passed_epoch: Mapped[float] = mapped_column(Double)


class DeliveryRow(Table):
    """A webhook that is still to be delivered. It may outlive its job."""

    __tablename__ = "deliveries"

    job_id: Mapped[str] = mapped_column(primary_key=True)
    tenant: Mapped[str]
    url: Mapped[str]
    body: Mapped[str]
    attempts: Mapped[int] = mapped_column(default=0)
    due_epoch: Mapped[float] = mapped_column(Double, default=0.0, index=True)


class WebhookSecretRow(Table):
    __tablename__ = "webhook_secrets"

    tenant: Mapped[str] = mapped_column(primary_key=True)
    secret: Mapped[str]
    previous: Mapped[str | None]
    previous_expires_at: Mapped[datetime | None]


class WorkerRow(Table):
    """A worker's heartbeat. It counts as alive until the row expires."""

    __tablename__ = "workers"

    id: Mapped[str] = mapped_column(primary_key=True)
    device: Mapped[Device]
    expires_epoch: Mapped[float] = mapped_column(Double)


class SessionRow(Table):
    __tablename__ = "sessions"

    id: Mapped[str] = mapped_column(primary_key=True)
    tenant: Mapped[str]
    version: Mapped[int] = mapped_column(default=0)
    log: Mapped[Document]
    memo_key: Mapped[str | None]
    size_bytes: Mapped[int] = mapped_column(BigInteger, server_default="0")
    job_id: Mapped[str | None] = mapped_column(index=True)
    call: Mapped[Document | None]
    created_at: Mapped[datetime] = mapped_column(default=now)
    expires_at: Mapped[datetime] = mapped_column(index=True)


class EventRow(Table):
    __tablename__ = "events"
    __table_args__ = (Index(None, "job_id", "id"), {"sqlite_autoincrement": True})

    id: Mapped[int] = mapped_column(_Serial, primary_key=True)
    tenant: Mapped[str]
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"))
    attempt: Mapped[int]
    progress: Mapped[Document]
    created_at: Mapped[datetime] = mapped_column(default=now)
