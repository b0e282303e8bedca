"""Webhooks and their deliveries."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

_UNTOLD = sa.text("webhook IS NOT NULL AND delivery IS NULL AND finished_at IS NOT NULL")


def upgrade() -> None:
    op.add_column("jobs", sa.Column("webhook", sa.String))
    op.add_column("jobs", sa.Column("delivery", sa.JSON))
    op.create_index(
        "ix_jobs_untold", "jobs", ["finished_at"], postgresql_where=_UNTOLD, sqlite_where=_UNTOLD
    )
    op.create_table(
        "deliveries",
        sa.Column("job_id", sa.String, primary_key=True),
        sa.Column("tenant", sa.String, nullable=False),
        sa.Column("url", sa.String, nullable=False),
        sa.Column("body", sa.String, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("due_epoch", sa.Double, nullable=False),
        sa.Index("ix_deliveries_due_epoch", "due_epoch"),
    )
    op.create_table(
        "webhook_secrets",
        sa.Column("tenant", sa.String, primary_key=True),
        sa.Column("secret", sa.String, nullable=False),
        sa.Column("previous", sa.String),
        sa.Column("previous_expires_at", sa.DateTime(timezone=True)),
    )
