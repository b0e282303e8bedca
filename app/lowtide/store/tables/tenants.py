"""What a tenant has besides jobs."""

from datetime import datetime

from sqlalchemy import BigInteger, Double, ForeignKeyConstraint, true
from sqlalchemy.orm import Mapped, mapped_column

from lowtide.store.tables.base import Document, Table, UploadKind, now

DEFAULT_TENANT = "default"


class KeyRow(Table):
    __tablename__ = "keys"

    id: Mapped[str] = mapped_column(primary_key=True)
    digest: Mapped[str] = mapped_column(unique=True)
    tenant: Mapped[str | None]
    operator: Mapped[bool]
    created_at: Mapped[datetime] = mapped_column(default=now)
    revoked_at: Mapped[datetime | None]


class UploadRow(Table):
    __tablename__ = "uploads"

    tenant: Mapped[str] = mapped_column(primary_key=True)
    kind: Mapped[UploadKind] = mapped_column(primary_key=True)
    id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str]
    size_bytes: Mapped[int] = mapped_column(BigInteger)
    blob_key: Mapped[str]
    created_at: Mapped[datetime] = mapped_column(default=now)
    sent_at: Mapped[datetime] = mapped_column(default=now, index=True)
    """When it was last sent or held."""
    kept: Mapped[bool] = mapped_column(server_default=true())
    """It outlasts its jobs."""


class HoldRow(Table):
    """See `holds`."""

    __tablename__ = "holds"
    __table_args__ = (
        ForeignKeyConstraint(
            ["tenant", "kind", "upload_id"],
            ["uploads.tenant", "uploads.kind", "uploads.id"],
            ondelete="CASCADE",
        ),
    )

    tenant: Mapped[str] = mapped_column(primary_key=True)
    kind: Mapped[UploadKind] = mapped_column(primary_key=True)
    upload_id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    expires_at: Mapped[datetime] = mapped_column(index=True)


class SessionRow(Table):
    __tablename__ = "sessions"

    id: Mapped[str] = mapped_column(primary_key=True)
    tenant: Mapped[str]
    version: Mapped[int] = mapped_column(default=0)
    log: Mapped[Document]
    memo_key: Mapped[str | None]
    size_bytes: Mapped[int] = mapped_column(BigInteger, default=0)
    job_id: Mapped[str | None] = mapped_column(index=True)
    call: Mapped[Document | None]
    created_at: Mapped[datetime] = mapped_column(default=now)
    expires_at: Mapped[datetime] = mapped_column(index=True)


class PlanRow(Table):
    __tablename__ = "plans"

    tenant: Mapped[str] = mapped_column(primary_key=True)
    key: Mapped[str] = mapped_column(primary_key=True)
    entry: Mapped[bytes]
    used_at: Mapped[datetime] = mapped_column(index=True)


class WebhookSecretRow(Table):
    __tablename__ = "webhook_secrets"

    tenant: Mapped[str] = mapped_column(primary_key=True)
    secret: Mapped[str]
    previous: Mapped[str | None]
    previous_expires_at: Mapped[datetime | None]


class LockRow(Table):
    """See `database.locks`."""

    __tablename__ = "locks"

    tenant: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    taken_epoch: Mapped[float] = mapped_column(Double)
