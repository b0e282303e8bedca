"""A session lasts for a while after its latest call, and never ends during one."""

from datetime import datetime, timedelta

from sqlalchemy import delete, exists, select

from lowtide.contract.jobs import LIVE_STATUSES
from lowtide.store.backends import Backends
from lowtide.store.blobs.loose import LooseBlobs
from lowtide.store.tables import JobRow, SessionRow, now

IDLE = ~exists().where(JobRow.id == SessionRow.job_id, JobRow.status.in_(LIVE_STATUSES))


def next_expiry(backends: Backends) -> datetime:
    return now() + timedelta(seconds=backends.settings.session_seconds)


def remove_expired(backends: Backends) -> None:
    loose, expired = LooseBlobs(backends), (SessionRow.expires_at <= now()) & IDLE
    with backends.database.transaction() as tx:
        # Reading first spares SQLite a write lock when nothing has expired.
        if tx.scalar(select(SessionRow.id).where(expired).limit(1)) is None:
            return
    with backends.database.transaction() as tx:
        keys = tx.scalars(delete(SessionRow).where(expired).returning(SessionRow.memo_key)).all()
        loose.release(tx, *filter(None, keys))
    loose.discard(*filter(None, keys))
