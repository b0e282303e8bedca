"""The service's own bookkeeping, which belongs to no tenant."""

from datetime import datetime

from sqlalchemy import Double
from sqlalchemy.orm import Mapped, mapped_column

from lowtide.contract.running import Device
from lowtide.store.tables.base import Table


class WorkerRow(Table):
    """A worker's heartbeat. It counts as alive until the row expires."""

    __tablename__ = "workers"

    id: Mapped[str] = mapped_column(primary_key=True)
    device: Mapped[Device]
    expires_epoch: Mapped[float] = mapped_column(Double)


class TallyRow(Table):
    __tablename__ = "tallies"

    name: Mapped[str] = mapped_column(primary_key=True)
    labels: Mapped[str] = mapped_column(primary_key=True)
    """Their values, as a JSON array."""
    total: Mapped[float] = mapped_column(Double)


class LooseBlobRow(Table):
    """A key in the blob store that is being written, or is `doomed` to be removed."""

    __tablename__ = "loose_blobs"

    key: Mapped[str] = mapped_column(primary_key=True)
    doomed: Mapped[bool]
    touched_at: Mapped[datetime]
