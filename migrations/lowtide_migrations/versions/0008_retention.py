"""What retention and the limit on stored bytes need."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

_TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.add_column("uploads", sa.Column("sent_at", _TIME))
    # When a file was last sent is unknown, so its age starts here.
    op.execute("UPDATE uploads SET sent_at = CURRENT_TIMESTAMP")
    op.create_index("ix_uploads_sent_at", "uploads", ["sent_at"])
    op.add_column(
        "sessions", sa.Column("size_bytes", sa.BigInteger, nullable=False, server_default="0")
    )
    op.create_index("ix_results_tenant_size_bytes", "results", ["tenant", "size_bytes"])
    op.create_index("ix_jobs_finished_at", "jobs", ["finished_at"])
    for column in ("source_job_id", "inputs_id"):
        given = sa.text(f"{column} IS NOT NULL")
        op.create_index(
            f"ix_jobs_{column}", "jobs", [column], postgresql_where=given, sqlite_where=given
        )
    op.create_table(
        "loose_blobs",
        sa.Column("key", sa.String, primary_key=True),
        sa.Column("doomed", sa.Boolean, nullable=False),
        sa.Column("touched_at", _TIME, nullable=False),
    )
