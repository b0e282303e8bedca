"""A job's device and source job, and the heartbeats of workers."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("source_job_id", sa.String))
    op.add_column("jobs", sa.Column("device", sa.String, nullable=False, server_default="cpu"))
    op.create_index("ix_jobs_status_device_position", "jobs", ["status", "device", "position"])
    op.create_table(
        "workers",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("device", sa.String, nullable=False),
        sa.Column("expires_epoch", sa.Double, nullable=False),
    )
