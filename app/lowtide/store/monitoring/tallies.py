"""Counters that all API processes and workers share, whatever becomes of the jobs they count.

Each process gathers its increments in memory and adds them to the database once a second, so
counting costs a request no round trip. A process that is killed loses that last second.
"""

import json
import logging
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from sqlalchemy import select

from lowtide.store.database import Database
from lowtide.store.errors import Unavailable
from lowtide.store.tables import TallyRow

_FLUSH_SECONDS = 1.0

log = logging.getLogger(__name__)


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
        with self._database.transaction() as session:
            rows = session.execute(select(TallyRow.name, TallyRow.labels, TallyRow.total)).all()
        return {Series(name, tuple(json.loads(labels))): total for name, labels, total in rows}

    @contextmanager
    def flushed_often(self) -> Iterator[None]:
        done = threading.Event()

        def repeat() -> None:
            ending = False
            while not ending:
                ending = done.wait(_FLUSH_SECONDS)
                try:
                    self.flush()
                except Exception:
                    log.exception("Some counts were not written")

        thread = threading.Thread(target=repeat, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join(2 * _FLUSH_SECONDS)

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
        with self._database.transaction() as session:
            session.execute(add, rows)
