"""The plan cache, the seal on a result's artifacts, and one running job for each cache key."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

_RUNNING = sa.text("status = 'running'")


def upgrade() -> None:
    op.create_table(
        "plans",
        sa.Column("tenant", sa.String, primary_key=True),
        sa.Column("key", sa.String, primary_key=True),
        sa.Column("entry", sa.LargeBinary, nullable=False),
        sa.Column("used_at", sa.DateTime(timezone=True), nullable=False),
        sa.Index("ix_plans_used_at", "used_at"),
    )
    op.add_column("results", sa.Column("seal", sa.String, nullable=False, server_default=""))
    op.add_column("jobs", sa.Column("cache_key", sa.String))
    op.create_index(
        "ix_jobs_running_twin",
        "jobs",
        ["tenant", "cache_key"],
        unique=True,
        postgresql_where=_RUNNING,
        sqlite_where=_RUNNING,
    )
