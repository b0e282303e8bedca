"""Uploads, results, jobs and their events."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "uploads",
        sa.Column("tenant", sa.String, primary_key=True),
        sa.Column("kind", sa.String, primary_key=True),
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("name", sa.String, nullable=False),
        sa.Column("size_bytes", sa.BigInteger, nullable=False),
        sa.Column("blob_key", sa.String, nullable=False),
        sa.Column("created_at", _TIME, nullable=False),
    )
    op.create_table(
        "results",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("tenant", sa.String, nullable=False),
        sa.Column("cache_key", sa.String, nullable=False),
        sa.Column("document", sa.JSON, nullable=False),
        sa.Column("artifacts", sa.JSON, nullable=False),
        sa.Column("size_bytes", sa.BigInteger, nullable=False),
        sa.Column("created_at", _TIME, nullable=False),
        sa.Index("ix_results_tenant_cache_key", "tenant", "cache_key"),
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
        sa.Column("inputs_id", sa.String),
        sa.Column("options", sa.JSON, nullable=False),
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
        sa.Index("ix_jobs_tenant_position", "tenant", "position"),
        sa.Index("ix_jobs_status_position", "status", "position"),
        sa.Index("ix_jobs_tenant_status_position", "tenant", "status", "position"),
        sa.Index("ix_jobs_result_id", "result_id"),
        sqlite_autoincrement=True,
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
        sa.Index("ix_events_job_id_id", "job_id", "id"),
        sqlite_autoincrement=True,
    )
