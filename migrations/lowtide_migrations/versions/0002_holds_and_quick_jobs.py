"""Uploads that go with their last job, and an index of the inspections that wait."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    # Nothing says which of the uploads so far a program means to use again, so all are kept.
    op.add_column(
        "uploads", sa.Column("kept", sa.Boolean(), nullable=False, server_default=sa.true())
    )
    op.create_table(
        "holds",
        sa.Column("tenant", sa.String(), nullable=False),
        sa.Column("kind", sa.String(), nullable=False),
        sa.Column("upload_id", sa.String(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("tenant", "kind", "upload_id", "name", name="pk_holds"),
        sa.ForeignKeyConstraint(
            ["tenant", "kind", "upload_id"],
            ["uploads.tenant", "uploads.kind", "uploads.id"],
            name="fk_holds_tenant",
            ondelete="CASCADE",
        ),
    )
    op.create_index("ix_holds_expires_at", "holds", ["expires_at"])
    quick = sa.text("status = 'queued' AND type = 'inspect' AND attempt = 0")
    op.create_index(
        "ix_jobs_quick",
        "jobs",
        ["status", "type", "tenant", "position"],
        postgresql_where=quick,
        sqlite_where=quick,
    )
