"""Finds the result of a request that has been answered before."""

import hashlib
import json
import threading
from contextlib import suppress

from pydantic import ValidationError
from redis import Redis, RedisError
from sqlalchemy import select, update

from lowtide.contract.jobs import JobRequest, JobResult
from lowtide.contract.options import Options
from lowtide.contract.record import Record
from lowtide.contract.runtime import runtime_version
from lowtide.contract.version import VERSION
from lowtide.store.blobs import Blobs
from lowtide.store.database import Database
from lowtide.store.tables import ResultRow

_REDIS_SECONDS = 7 * 24 * 3600
_MOST_RECENT = 64


class StoredResult(Record):
    id: str
    document: JobResult
    artifacts: list[str]
    seal: str
    """`Blobs.seal` of the artifacts, as they were stored."""

    @classmethod
    def of(cls, row: ResultRow) -> "StoredResult":
        return cls.model_validate(row, from_attributes=True)


def cache_key(request: JobRequest) -> str | None:
    """Covers the graph, the inputs, the options with their defaults, and the engine's versions."""
    if isinstance(request.options, Options) and not request.options.cache:
        return None
    text = json.dumps([(VERSION, runtime_version()), request.work()], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


def artifact_key(tenant: str, result_id: str, name: str = "") -> str:
    return f"{tenant}/results/{result_id}/{name}"


class ResultCache:
    """The results table, with Redis in front where there is one, and this process's latest finds.

    Those two may be empty or out of date. A job can only point at a result that is still in the
    table, so a stale entry shows up as a refused foreign key and is then forgotten.
    """

    def __init__(self, database: Database, blobs: Blobs, redis: Redis | None) -> None:
        self._database = database
        self._blobs = blobs
        self._redis = redis
        self._recent: dict[str, StoredResult] = {}
        self._recent_lock = threading.Lock()

    def find(self, tenant: str, key: str) -> StoredResult | None:
        """A result whose artifacts are missing or changed leaves the cache."""
        if (result := self._recent.get(_entry(tenant, key))) and self._is_whole(tenant, result):
            return result
        if result := self._from_redis(tenant, key) or self._from_database(tenant, key):
            if self._is_whole(tenant, result):
                self._keep_recent(_entry(tenant, key), result)
                return result
            with self._database.transaction() as tx:
                tx.execute(update(ResultRow).filter_by(id=result.id).values(cache_key=None))
            self.forget(tenant, key)
        return None

    def remember(self, tenant: str, key: str, result: StoredResult) -> None:
        if self._redis is not None:
            with suppress(RedisError):
                self._redis.set(_entry(tenant, key), result.model_dump_json(), ex=_REDIS_SECONDS)

    def forget(self, tenant: str, key: str) -> None:
        with self._recent_lock:
            self._recent.pop(_entry(tenant, key), None)
        if self._redis is not None:
            with suppress(RedisError):
                self._redis.delete(_entry(tenant, key))

    def _is_whole(self, tenant: str, result: StoredResult) -> bool:
        return result.seal == self._blobs.seal(artifact_key(tenant, result.id))

    def _keep_recent(self, entry: str, result: StoredResult) -> None:
        with self._recent_lock:
            self._recent[entry] = result
            if len(self._recent) > _MOST_RECENT:
                del self._recent[next(iter(self._recent))]

    def _from_database(self, tenant: str, key: str) -> StoredResult | None:
        query = select(ResultRow).filter_by(tenant=tenant, cache_key=key).limit(1)
        with self._database.transaction() as tx:
            row = tx.scalar(query)
        if row is None:
            return None
        self.remember(tenant, key, result := StoredResult.of(row))
        return result

    def _from_redis(self, tenant: str, key: str) -> StoredResult | None:
        with suppress(RedisError, ValidationError):
            if self._redis is not None and (text := self._redis.get(_entry(tenant, key))):
                return StoredResult.model_validate_json(text)
        return None


def _entry(tenant: str, key: str) -> str:
    return f"lowtide:result:v1:{tenant}:{key}"
