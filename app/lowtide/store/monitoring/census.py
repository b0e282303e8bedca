"""The queue and the workers at this moment. It reads live rows only, however long the history."""

from dataclasses import dataclass
from typing import get_args

from sqlalchemy import func, select

from lowtide.contract.running import Device
from lowtide.store.database import Database, Transaction
from lowtide.store.tables import JobRow, WorkerRow, now


@dataclass(frozen=True)
class Census:
    device: Device
    queued: int
    oldest_seconds: float
    running: int
    workers: int


def take_census(database: Database) -> list[Census]:
    with database.transaction() as tx:
        return [_of_device(database, tx, device) for device in get_args(Device)]


def _of_device(database: Database, tx: Transaction, device: Device) -> Census:
    jobs = select(func.count(), func.min(JobRow.created_at)).where(JobRow.device == device)
    alive = (WorkerRow.device == device) & (WorkerRow.expires_epoch >= database.epoch_seconds)
    queued, oldest = tx.execute(jobs.where(JobRow.status == "queued")).one()
    running, _ = tx.execute(jobs.where(JobRow.status == "running")).one()
    workers = tx.execute(select(func.count()).where(alive)).scalar_one()
    oldest_seconds = max(0.0, (now() - oldest).total_seconds()) if queued else 0.0
    return Census(device, queued, oldest_seconds, running, workers)
