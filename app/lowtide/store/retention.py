"""Removes what has outlived its age, and a tenant's oldest things while it stores too much.

Only what nothing else needs is ever a candidate. Each batch is locked, judged again and deleted in
one transaction, so any number of processes may run this beside submits.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import takewhile
from operator import attrgetter
from typing import Any

from sqlalchemy import ColumnElement, Select, delete, exists, func, select, true, tuple_, union_all
from sqlalchemy.orm import InstrumentedAttribute, aliased

from lowtide.store.backends import Backends
from lowtide.store.blobs.loose import LooseBlobs
from lowtide.store.database import Transaction
from lowtide.store.holds import IS_UNUSED, delete_uploads, end_holds
from lowtide.store.jobs.removal import delete_jobs
from lowtide.store.quota import SIZES, Quota
from lowtide.store.tables import HoldRow, JobRow, PlanRow, ResultRow, SessionRow, UploadRow, now

_BATCH_ROWS = 200


@dataclass(frozen=True)
class _Kind:
    """One table that retention thins out."""

    identity: tuple[InstrumentedAttribute[str], ...]
    tenant: InstrumentedAttribute[str]
    last_used: InstrumentedAttribute[Any]
    size_bytes: ColumnElement[int]
    needless: ColumnElement[bool]
    delete: Callable[[Backends, Transaction, ColumnElement[bool]], list[str]]
    """Returns the blob keys that it has released."""


@dataclass(frozen=True)
class _Candidate:
    kind: _Kind
    last_used: datetime
    size_bytes: int


def _delete_plans(_: Backends, tx: Transaction, which: ColumnElement[bool]) -> list[str]:
    tx.execute(delete(PlanRow).where(which))
    return []


_OTHER = aliased(JobRow)
# A result's bytes go with the last job that shares it.
_RESULT_BYTES = select(ResultRow.size_bytes).where(
    ResultRow.id == JobRow.result_id,
    ~exists()
    .where(_OTHER.result_id == ResultRow.id, _OTHER.position > JobRow.position)
    .correlate(JobRow, ResultRow),
)
_KINDS = (
    _Kind(
        identity=(JobRow.id,),
        tenant=JobRow.tenant,
        last_used=JobRow.finished_at,
        size_bytes=func.coalesce(_RESULT_BYTES.scalar_subquery(), 0),
        needless=~exists().where(_OTHER.source_job_id == JobRow.id)
        & ~exists().where(SessionRow.job_id == JobRow.id),
        delete=delete_jobs,
    ),
    _Kind(
        identity=(UploadRow.tenant, UploadRow.id, UploadRow.blob_key),
        tenant=UploadRow.tenant,
        last_used=UploadRow.sent_at,
        size_bytes=UploadRow.size_bytes.expression,
        needless=IS_UNUSED,
        delete=delete_uploads,
    ),
    _Kind(
        identity=(PlanRow.tenant, PlanRow.key),
        tenant=PlanRow.tenant,
        last_used=PlanRow.used_at,
        size_bytes=func.length(PlanRow.entry),
        needless=true(),
        delete=_delete_plans,
    ),
)


class Retention:
    def __init__(self, backends: Backends) -> None:
        self._backends = backends
        self._settings = backends.settings
        self._transaction = backends.database.transaction
        self._loose = LooseBlobs(backends)

    def step(self) -> int:
        """One batch of each kind of removal. Returns how many rows it took on; 0 when done."""
        expired = end_holds(self._backends, HoldRow.expires_at <= now()) + self._by_age()
        return expired + sum(map(self._by_size, self._over_size())) + self._loose.sweep()

    def _by_age(self) -> int:
        oldest_kept = now() - timedelta(seconds=self._settings.retention_seconds)
        return sum(self._remove(kind, kind.last_used < oldest_kept) for kind in _KINDS)

    def _over_size(self) -> list[str]:
        if (most_bytes := self._settings.retention_size) is None:
            return []
        sizes: list[Select[str, int]] = [
            select(owner.label("tenant"), size.label("size")) for owner, size in SIZES
        ]
        stored = union_all(*sizes).subquery()
        tenants = select(stored.c.tenant).group_by(stored.c.tenant)
        with self._transaction() as tx:
            return list(tx.scalars(tenants.having(func.sum(stored.c.size) > most_bytes)))

    def _by_size(self, tenant: str) -> int:
        """Remove the oldest rows, all of one kind: their going may free older ones of another."""
        with self._transaction() as tx:
            # In this order, what another process removes meanwhile can only lower the excess.
            candidates = sorted(self._candidates(tx, tenant), key=attrgetter("last_used"))
            usage = Quota(self._backends, tenant).usage(tx)
        excess_bytes = usage.total_bytes - (self._settings.retention_size or 0)
        if excess_bytes <= 0 or not candidates:
            return 0
        kind = candidates[0].kind
        for newest in takewhile(lambda candidate: candidate.kind is kind, candidates):
            if (excess_bytes := excess_bytes - newest.size_bytes) <= 0:
                break
        return self._remove(kind, (kind.tenant == tenant) & (kind.last_used <= newest.last_used))

    def _candidates(self, tx: Transaction, tenant: str) -> Iterator[_Candidate]:
        settled = now() - timedelta(seconds=self._settings.retention_grace_seconds)
        for kind in _KINDS:
            query = select(kind.last_used, kind.size_bytes).order_by(kind.last_used)
            query = query.where(kind.tenant == tenant, kind.last_used < settled, kind.needless)
            for row in tx.execute(query.limit(_BATCH_ROWS)):
                yield _Candidate(kind, *row)

    def _remove(self, kind: _Kind, which: ColumnElement[bool]) -> int:
        due = which & kind.needless
        batch = select(*kind.identity).where(due).order_by(kind.last_used).limit(_BATCH_ROWS)
        with self._transaction() as tx:
            if not (locked := tx.execute(batch.with_for_update(skip_locked=True)).all()):
                return 0
            keys = kind.delete(self._backends, tx, tuple_(*kind.identity).in_(locked) & due)
        self._loose.discard(*keys)
        return len(locked)
