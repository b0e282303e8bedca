"""Opens everything that the service keeps state in."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from sqlalchemy import exists, inspect, select

from lowtide.contract.runtime import runtime_version
from lowtide.store.blobs import Blobs
from lowtide.store.caches.results import ResultCache
from lowtide.store.database import Database
from lowtide.store.monitoring.tallies import Tallies
from lowtide.store.queue.wakeups import Wakeups
from lowtide.store.redis_client import open_redis
from lowtide.store.settings import Settings
from lowtide.store.tables import ResultRow, UploadRow


@dataclass(frozen=True)
class Backends:
    settings: Settings
    database: Database
    blobs: Blobs
    wakeups: Wakeups
    cache: ResultCache
    tallies: Tallies

    def check(self) -> None:
        """Raise Unavailable for the first part that does not answer."""
        self.database.check()
        self.wakeups.check()
        self.blobs.check()


@contextmanager
def open_backends(settings: Settings, *, checked: bool = True) -> Iterator[Backends]:
    """Without `checked`, the service must be set up already, and its servers may be away."""
    runtime_version()  # Cache keys and jobs need it, so a service without it must not start.
    with ExitStack() as stack:
        database = stack.enter_context(closing(Database(settings)))
        redis = stack.enter_context(open_redis(settings.redis_url)) if settings.redis_url else None
        wakeups = stack.enter_context(closing(Wakeups(settings, redis)))
        blobs = Blobs(settings, in_use=not checked or _lists_files(database))
        cache, tallies = ResultCache(database, blobs, redis), Tallies(database)
        stack.enter_context(tallies.flushed_often())
        backends = Backends(settings, database, blobs, wakeups, cache, tallies)
        if checked:
            backends.check()
        yield backends


def _lists_files(database: Database) -> bool:
    database.check()
    with database.transaction() as tx:
        return inspect(tx.connection()).has_table(UploadRow.__tablename__) and any(
            tx.scalar(select(exists().select_from(table))) for table in (UploadRow, ResultRow)
        )
