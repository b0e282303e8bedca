"""Blobs that no row points at, and their removal.

Invariant: every key in the blob store is named by its owner's row or by a loose row, and passes
between the two inside one transaction. So no crash or outage leaks bytes, and a sweep never
touches a blob that this database did not write.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from sqlalchemy import ColumnElement, delete, select, update

from lowtide.store.backends import Backends
from lowtide.store.database import Transaction
from lowtide.store.errors import Unavailable
from lowtide.store.tables import LooseBlobRow, now

_BATCH_ROWS = 200


class LooseBlobs:
    """A key names one blob, or a folder of them."""

    def __init__(self, backends: Backends) -> None:
        self._database = backends.database
        self._blobs = backends.blobs
        self._grace = timedelta(seconds=backends.settings.retention_grace_seconds)

    def announce(self, key: str) -> None:
        """Call before writing there, and `renew` within each grace period while that goes on."""
        with self._database.transaction() as tx:
            tx.add(LooseBlobRow(key=key, touched_at=now(), doomed=False))

    def renew(self, key: str) -> None:
        with self._database.transaction() as tx:
            tx.execute(update(LooseBlobRow).filter_by(key=key).values(touched_at=now()))

    @contextmanager
    def writing(self, key: str) -> Iterator[None]:
        """What the block stores there is removed at its end, unless it has been adopted."""
        self.announce(key)
        try:
            yield
        finally:
            self.discard(key)

    def adopt(self, tx: Transaction, key: str) -> None:
        """Call in the transaction that makes a row point at the key."""
        statement = delete(LooseBlobRow).filter_by(key=key, doomed=False)
        if tx.scalar(statement.returning(LooseBlobRow.key)) is None:
            raise Unavailable(
                "Storing the file stalled for longer than LOWTIDE_RETENTION_GRACE_SECONDS, so it "
                "was given up. Send it again."
            )

    def release(self, tx: Transaction, *keys: str) -> None:
        """Call in the transaction that stops a row pointing at the keys, and `discard` after it."""
        tx.add_all(LooseBlobRow(key=key, touched_at=now(), doomed=True) for key in keys)

    def discard(self, *keys: str) -> None:
        """Remove those that are loose. If a backend is away, a later sweep does it."""
        if keys:
            with suppress(Unavailable):
                self._remove(LooseBlobRow.key.in_(keys))

    def sweep(self) -> int:
        """Remove a batch of what is doomed or whose writer has gone quiet. Returns how many."""
        due = LooseBlobRow.doomed | (LooseBlobRow.touched_at <= now() - self._grace)
        with self._database.transaction() as tx:
            keys = tx.scalars(select(LooseBlobRow.key).where(due).limit(_BATCH_ROWS)).all()
        return self._remove(LooseBlobRow.key.in_(keys) & due) if keys else 0

    def _remove(self, which: ColumnElement[bool]) -> int:
        doom = update(LooseBlobRow).where(which).values(doomed=True)
        with self._database.transaction() as tx:
            keys = tx.scalars(doom.returning(LooseBlobRow.key)).all()
        for key in keys:
            self._blobs.remove(key)
            with self._database.transaction() as tx:
                tx.execute(delete(LooseBlobRow).filter_by(key=key))
        return len(keys)
