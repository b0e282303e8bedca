"""The queue of webhooks that are still to be delivered.

It is filled from the job rows, so no way of ending a job can miss it. A delivery carries its own
message, and outlives a job that is deleted first. Its row goes once it is delivered or given up.
"""

import json
import random
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import ColumnElement, delete, exists, select, true, update

from lowtide.contract.webhooks import Delivery
from lowtide.store.database import Database, Transaction
from lowtide.store.tables import AWAITS_DELIVERY, DeliveryRow, JobRow, now

RETRY_SECONDS = (1, 5, 20, 60, 300, 1800, 2 * 3600, 5 * 3600, 10 * 3600, 24 * 3600)

_LEASE_SECONDS = 25.0
_BATCH_ROWS = 500
_SENT_COLUMNS = ("id", "type", "status", "cached", "graph_id", "graph_name", "labels", "error")


@dataclass(frozen=True)
class Failure:
    reason: str
    final: bool = False


def queue_deliveries(tx: Transaction, which: ColumnElement[bool]) -> None:
    """For a batch of the jobs that have ended, and whose webhook is not yet queued."""
    ended = (
        select(JobRow).where(AWAITS_DELIVERY, which).order_by(JobRow.finished_at).limit(_BATCH_ROWS)
    )
    for job in tx.scalars(ended).all():
        mark = update(JobRow).filter_by(id=job.id).where(AWAITS_DELIVERY)
        mark = mark.values(delivery=Delivery(id=message_id(job.id)).model_dump(mode="json"))
        if tx.scalar(mark.returning(JobRow.id)):
            tx.add(
                DeliveryRow(job_id=job.id, tenant=job.tenant, url=job.webhook, body=_message(job))
            )


def message_id(job_id: str) -> str:
    return f"msg_{job_id}"


class Deliveries:
    def __init__(
        self,
        database: Database,
        retry_seconds: Sequence[float] = RETRY_SECONDS,
        lease_seconds: float = _LEASE_SECONDS,
    ) -> None:
        self._database = database
        self._transaction = database.transaction
        self._clock = database.epoch_seconds
        self._retry_seconds = retry_seconds
        self._lease_seconds = lease_seconds
        self._any_due = select(
            exists().select_from(JobRow).where(AWAITS_DELIVERY)
            | exists().where(DeliveryRow.due_epoch <= self._clock)
        )

    def any_due(self) -> bool:
        """Whether there is anything to collect or claim, by one cheap read."""
        with self._database.connection(atomic=False) as connection:
            return bool(connection.scalar(self._any_due))

    def collect(self) -> None:
        with self._transaction() as tx:
            queue_deliveries(tx, true())

    def claim(
        self, busy_urls: Collection[str] = (), busy_tenants: Collection[str] = ()
    ) -> DeliveryRow | None:
        """The one that is due first. If its attempt is never recorded, it falls due again."""
        due = DeliveryRow.due_epoch <= self._clock
        free = DeliveryRow.url.not_in(busy_urls) & DeliveryRow.tenant.not_in(busy_tenants)
        first = select(DeliveryRow.job_id).where(due, free).order_by(DeliveryRow.due_epoch).limit(1)
        take = update(DeliveryRow).values(
            attempts=DeliveryRow.attempts + 1, due_epoch=self._clock + self._lease_seconds
        )
        with self._transaction() as tx:
            if job_id := tx.scalar(first.with_for_update(skip_locked=True)):
                return tx.scalar(take.filter_by(job_id=job_id).where(due).returning(DeliveryRow))
        return None

    def record(self, claimed: DeliveryRow, failure: Failure | None) -> Delivery:
        """An attempt that a later one has overtaken changes nothing."""
        wait_seconds = self._wait_seconds(claimed.attempts, failure)
        retry_at = None if wait_seconds is None else now() + timedelta(seconds=wait_seconds)
        state = Delivery(
            id=message_id(claimed.job_id),
            status="delivered" if not failure else "failed" if retry_at is None else "pending",
            attempts=claimed.attempts,
            error=failure.reason if failure else None,
            next_attempt_at=retry_at,
        )
        change = (
            delete(DeliveryRow)
            if wait_seconds is None
            else update(DeliveryRow).values(due_epoch=self._clock + wait_seconds)
        ).filter_by(job_id=claimed.job_id, attempts=claimed.attempts)
        shown = update(JobRow).filter_by(id=claimed.job_id)
        with self._transaction() as tx:
            if tx.scalar(change.returning(DeliveryRow.job_id)):
                tx.execute(shown.values(delivery=state.model_dump(mode="json")))
        return state

    def _wait_seconds(self, attempts: int, failure: Failure | None) -> float | None:
        """Until the next attempt, if there is to be one."""
        if failure is None or failure.final or attempts > len(self._retry_seconds):
            return None
        return self._retry_seconds[attempts - 1] * random.uniform(0.9, 1.1)


def _message(job: JobRow) -> str:
    data = {name: getattr(job, name) for name in _SENT_COLUMNS}
    ended_at = (job.finished_at or now()).isoformat()
    return json.dumps(
        {"version": 1, "type": f"job.{job.status}", "timestamp": ended_at, "data": data}
    )
