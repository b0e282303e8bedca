"""What a submit may carry, and what fair claiming needs."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

_KEYED = sa.text("idempotency_key IS NOT NULL")


def upgrade() -> None:
    op.add_column("jobs", sa.Column("labels", sa.JSON, nullable=False, server_default="{}"))
    op.add_column("jobs", sa.Column("idempotency_key", sa.String))
    op.add_column("jobs", sa.Column("request_hash", sa.String))
    for outdated in ("tenant", "tenant_status", "status_device"):
        op.drop_index(f"ix_jobs_{outdated}_position", "jobs")
    for columns in ([], ["status"], ["type"], ["graph_id"]):
        _index("jobs", "tenant", *columns, "created_at", "position")
    _index("jobs", "status", "device", "tenant", "position")
    op.create_index(
        "ix_jobs_idempotency_key",
        "jobs",
        ["tenant", "idempotency_key"],
        unique=True,
        postgresql_where=_KEYED,
        sqlite_where=_KEYED,
    )
    job = sa.ForeignKey("jobs.position", name="fk_labels_position", ondelete="CASCADE")
    op.create_table(
        "labels",
        sa.Column("position", sa.BigInteger, job, primary_key=True),
        sa.Column("name", sa.String, primary_key=True),
        sa.Column("value", sa.String, nullable=False),
        sa.Column("tenant", sa.String, nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
    )
    _index("labels", "tenant", "name", "value", "created_at", "position")
    op.create_table(
        "gates",
        sa.Column("tenant", sa.String, primary_key=True),
        sa.Column("name", sa.String, primary_key=True),
        sa.Column("passed_epoch", sa.Double, nullable=False),
    )


def _index(table: str, *columns: str) -> None:
    op.create_index("_".join(["ix", table, *columns]), table, list(columns))
