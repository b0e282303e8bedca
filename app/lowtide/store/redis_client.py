"""A Redis client that gives up quickly. Whatever uses Redis can also do without it."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, Self

from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry

from lowtide.store.breaker import Breaker
from lowtide.store.errors import BadSetting

_TIMEOUT_SECONDS = 0.75


@contextmanager
def open_redis(url: str) -> Iterator[Redis]:
    with (
        _client(url, Retry(NoBackoff(), retries=0)) as unguarded,
        closing(Breaker(unguarded.ping, RedisError, 0.9 * _TIMEOUT_SECONDS)) as breaker,
        _client(url, _Guarded(breaker)) as client,
    ):
        yield client


class _Guarded(Retry):
    """Every command and every dial passes through its connection's retry policy."""

    def __init__(self, breaker: Breaker) -> None:
        super().__init__(NoBackoff(), retries=0)
        self._breaker = breaker

    def call_with_retry(self, *arguments: Any, **keywords: Any) -> Any:
        with self._breaker.guard():
            return super().call_with_retry(*arguments, **keywords)

    def __deepcopy__(self, _: object) -> Self:
        """Each connection takes a copy, and all must share one breaker."""
        return self


def _client(url: str, retry: Retry) -> Redis:
    try:
        return Redis.from_url(
            url,
            socket_timeout=_TIMEOUT_SECONDS,
            socket_connect_timeout=_TIMEOUT_SECONDS,
            retry=retry,
        )
    except ValueError:
        raise BadSetting(
            "LOWTIDE_REDIS_URL is not a Redis URL. Write it as redis://host:6379/0."
        ) from None
