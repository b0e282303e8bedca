"""Eager sessions."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "sessions",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("tenant", sa.String, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("log", sa.JSON, nullable=False),
        sa.Column("memo_key", sa.String),
        sa.Column("job_id", sa.String),
        sa.Column("call", sa.JSON),
        sa.Column("created_at", _TIME, nullable=False),
        sa.Column("expires_at", _TIME, nullable=False),
        sa.Index("ix_sessions_job_id", "job_id"),
        sa.Index("ix_sessions_expires_at", "expires_at"),
    )
