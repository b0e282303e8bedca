"""Counters that all API processes and workers share, whatever becomes of the jobs they count.

Each process gathers its increments in memory and adds them to the database once a second, so
counting costs a request no round trip. A process that is killed loses that last second.
"""

import json
import threading
from collections import defaultdict
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import NamedTuple

from sqlalchemy import select

from lowtide.store.database import Database
from lowtide.store.errors import Unavailable
from lowtide.store.periodic import periodically
from lowtide.store.tables import TallyRow

_FLUSH_SECONDS = 1.0


class Series(NamedTuple):
    name: str
    labels: tuple[str, ...]


class Tallies:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._pending: defaultdict[Series, float] = defaultdict(float)
        self._adding = threading.Lock()
        self._flushing = threading.Lock()

    def add(self, series: Series, amount: float) -> None:
        with self._adding:
            self._pending[series] += amount

    def flush(self) -> None:
        """While the database is away, the increments wait."""
        with self._flushing:
            with self._adding:
                batch, self._pending = self._pending, defaultdict(float)
            try:
                if batch:
                    self._write(batch)
            except Unavailable:
                for series, amount in batch.items():
                    self.add(series, amount)

    def totals(self) -> dict[Series, float]:
        self.flush()
        with self._database.transaction() as tx:
            rows = tx.execute(select(TallyRow.name, TallyRow.labels, TallyRow.total)).all()
        return {Series(name, tuple(json.loads(labels))): total for name, labels, total in rows}

    def flushed_often(self) -> AbstractContextManager[None]:
        return periodically(self.flush, _FLUSH_SECONDS, last_call_seconds=2 * _FLUSH_SECONDS)

    def _write(self, batch: Mapping[Series, float]) -> None:
        # All writers take rows in one order, so none can deadlock.
        rows = [
            {"name": name, "labels": json.dumps(labels), "total": amount}
            for (name, labels), amount in sorted(batch.items())
        ]
        insert = self._database.upsert(TallyRow)
        add = insert.on_conflict_do_update(
            index_elements=["name", "labels"],
            set_={"total": TallyRow.total + insert.excluded.total},
        )
        with self._database.transaction() as tx:
            tx.execute(add, rows)
