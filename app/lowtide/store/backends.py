"""Opens everything that the service keeps state in."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from redis import Redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from lowtide.store.blobs import Blobs
from lowtide.store.cache import ResultCache
from lowtide.store.database import Database
from lowtide.store.errors import BadSetting
from lowtide.store.settings import Settings
from lowtide.store.wakeups import Wakeups

_REDIS_TIMEOUT_SECONDS = 2


@dataclass(frozen=True)
class Backends:
    settings: Settings
    database: Database
    blobs: Blobs
    wakeups: Wakeups
    cache: ResultCache

    def check(self) -> None:
        """Raise Unavailable for the first part that does not answer."""
        self.database.check()
        self.wakeups.check()
        self.blobs.check()


@contextmanager
def open_backends(settings: Settings) -> Iterator[Backends]:
    with ExitStack() as stack:
        database = stack.enter_context(closing(Database(settings)))
        redis = stack.enter_context(_redis(settings.redis_url)) if settings.redis_url else None
        wakeups = stack.enter_context(closing(Wakeups(settings, redis)))
        blobs = Blobs(settings)
        backends = Backends(settings, database, blobs, wakeups, ResultCache(database, blobs, redis))
        backends.check()
        yield backends


def _redis(url: str) -> Redis:
    try:
        return Redis.from_url(
            url,
            socket_timeout=_REDIS_TIMEOUT_SECONDS,
            socket_connect_timeout=_REDIS_TIMEOUT_SECONDS,
            retry=Retry(NoBackoff(), retries=1),
        )
    except ValueError:
        raise BadSetting(
            "LOWTIDE_REDIS_URL is not a Redis URL. Write it as redis://host:6379/0."
        ) from None
