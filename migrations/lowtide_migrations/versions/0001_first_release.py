"""The schema of the first release."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    _create_jobs()
    _create_tenants()
    _create_bookkeeping()
    _create_indexes()


def _create_jobs() -> None:
    op.create_table(
        "results",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("tenant", sa.String, nullable=False),
        sa.Column("cache_key", sa.String),
        sa.Column("seal", sa.String, nullable=False),
        sa.Column("document", sa.JSON, nullable=False),
        sa.Column("artifacts", sa.JSON, nullable=False),
        sa.Column("size_bytes", sa.BigInteger, nullable=False),
        sa.Column("created_at", _TIME, nullable=False),
    )
    op.create_table(
        "jobs",
        sa.Column("position", _SERIAL, primary_key=True),
        sa.Column("id", sa.String, nullable=False, unique=True),
        sa.Column("tenant", sa.String, nullable=False),
        sa.Column("type", sa.String, nullable=False),
        sa.Column("status", sa.String, nullable=False),
        sa.Column("graph_id", sa.String, nullable=False),
        sa.Column("graph_name", sa.String, nullable=False),
        sa.Column("source_job_id", sa.String),
        sa.Column("inputs_id", sa.String),
        sa.Column("device", sa.String, nullable=False, server_default="cpu"),
        sa.Column("options", sa.JSON, nullable=False),
        sa.Column("labels", sa.JSON, nullable=False),
        sa.Column("webhook", sa.String),
        sa.Column("delivery", sa.JSON),
        sa.Column("idempotency_key", sa.String),
        sa.Column("request_hash", sa.String),
        sa.Column("cache_key", sa.String),
        sa.Column("cached", sa.Boolean, nullable=False),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("crashes", sa.Integer, nullable=False),
        sa.Column("lease_expires_epoch", sa.Double),
        sa.Column("progress", sa.JSON),
        sa.Column("result_id", sa.String, sa.ForeignKey("results.id")),
        sa.Column("error", sa.JSON),
        sa.Column("created_at", _TIME, nullable=False),
        sa.Column("started_at", _TIME),
        sa.Column("finished_at", _TIME),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "labels",
        sa.Column(
            "position",
            sa.BigInteger,
            sa.ForeignKey("jobs.position", ondelete="CASCADE"),
            primary_key=True,
        ),
        sa.Column("name", sa.String, primary_key=True),
        sa.Column("value", sa.String, nullable=False),
        sa.Column("tenant", sa.String, nullable=False),
        sa.Column("created_at", _TIME, nullable=False),
    )
    op.create_table(
        "events",
        sa.Column("id", _SERIAL, primary_key=True),
        sa.Column("tenant", sa.String, nullable=False),
        sa.Column(
            "job_id", sa.String, sa.ForeignKey("jobs.id", ondelete="CASCADE"), nullable=False
        ),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("progress", sa.JSON, nullable=False),
        sa.Column("created_at", _TIME, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "deliveries",
        sa.Column("job_id", sa.String, primary_key=True),
        sa.Column("tenant", sa.String, nullable=False),
        sa.Column("url", sa.String, nullable=False),
        sa.Column("body", sa.String, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("due_epoch", sa.Double, nullable=False),
    )


def _create_tenants() -> None:
    op.create_table(
        "keys",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("digest", sa.String, nullable=False, unique=True),
        sa.Column("tenant", sa.String),
        sa.Column("operator", sa.Boolean, nullable=False),
        sa.Column("created_at", _TIME, nullable=False),
        sa.Column("revoked_at", _TIME),
    )
    op.create_table(
        "uploads",
        sa.Column("tenant", sa.String, primary_key=True),
        sa.Column("kind", sa.String, primary_key=True),
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("name", sa.String, nullable=False),
        sa.Column("size_bytes", sa.BigInteger, nullable=False),
        sa.Column("blob_key", sa.String, nullable=False),
        sa.Column("created_at", _TIME, nullable=False),
        sa.Column("sent_at", _TIME, nullable=False),
    )
    op.create_table(
        "sessions",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("tenant", sa.String, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("log", sa.JSON, nullable=False),
        sa.Column("memo_key", sa.String),
        sa.Column("size_bytes", sa.BigInteger, nullable=False),
        sa.Column("job_id", sa.String),
        sa.Column("call", sa.JSON),
        sa.Column("created_at", _TIME, nullable=False),
        sa.Column("expires_at", _TIME, nullable=False),
    )
    op.create_table(
        "plans",
        sa.Column("tenant", sa.String, primary_key=True),
        sa.Column("key", sa.String, primary_key=True),
        sa.Column("entry", sa.LargeBinary, nullable=False),
        sa.Column("used_at", _TIME, nullable=False),
    )
    op.create_table(
        "webhook_secrets",
        sa.Column("tenant", sa.String, primary_key=True),
        sa.Column("secret", sa.String, nullable=False),
        sa.Column("previous", sa.String),
        sa.Column("previous_expires_at", _TIME),
    )
    op.create_table(
        "locks",
        sa.Column("tenant", sa.String, primary_key=True),
        sa.Column("name", sa.String, primary_key=True),
        sa.Column("taken_epoch", sa.Double, nullable=False),
    )


def _create_bookkeeping() -> None:
    op.create_table(
        "workers",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("device", sa.String, nullable=False),
        sa.Column("expires_epoch", sa.Double, nullable=False),
    )
    op.create_table(
        "tallies",
        sa.Column("name", sa.String, primary_key=True),
        sa.Column("labels", sa.String, primary_key=True),
        sa.Column("total", sa.Double, nullable=False),
    )
    op.create_table(
        "loose_blobs",
        sa.Column("key", sa.String, primary_key=True),
        sa.Column("doomed", sa.Boolean, nullable=False),
        sa.Column("touched_at", _TIME, nullable=False),
    )


def _create_indexes() -> None:
    """Their order breaks ties in SQLite's planner, and inside `create_table` they have none."""
    _index("jobs", "result_id")
    _index("jobs", "status", "position")
    _partial("running_twin", "tenant", "cache_key", where="status = 'running'", unique=True)
    for filters in ([], ["status"], ["type"], ["graph_id"]):
        _index("jobs", "tenant", *filters, "created_at", "position")
    _index("jobs", "status", "device", "tenant", "position")
    keyed = "idempotency_key IS NOT NULL"
    _partial("idempotency_key", "tenant", "idempotency_key", where=keyed, unique=True)
    awaits = "webhook IS NOT NULL AND delivery IS NULL AND finished_at IS NOT NULL"
    _partial("awaiting_delivery", "finished_at", where=awaits)
    _index("jobs", "finished_at")
    for column in ("source_job_id", "inputs_id"):
        _partial(column, column, where=f"{column} IS NOT NULL")
    _index("results", "tenant", "cache_key")
    _index("results", "tenant", "size_bytes")
    _index("labels", "tenant", "name", "value", "created_at", "position")
    _index("events", "job_id", "id")
    _index("deliveries", "due_epoch")
    _index("uploads", "sent_at")
    _index("sessions", "job_id")
    _index("sessions", "expires_at")
    _index("plans", "used_at")


def _index(table: str, *columns: str) -> None:
    op.create_index("_".join(["ix", table, *columns]), table, list(columns))


def _partial(name: str, *columns: str, where: str, unique: bool = False) -> None:
    rows = sa.text(where)
    op.create_index(
        f"ix_jobs_{name}",
        "jobs",
        list(columns),
        unique=unique,
        postgresql_where=rows,
        sqlite_where=rows,
    )
