"""Finds the result of a request that has been answered before."""

import hashlib
import json
from contextlib import suppress

from pydantic import ValidationError
from redis import Redis, RedisError
from sqlalchemy import select

from lowtide.contract.jobs import JobRequest, JobResult
from lowtide.contract.results import Record
from lowtide.contract.version import VERSION
from lowtide.store.database import Database
from lowtide.store.tables import ResultRow

_KEEP_SECONDS = 7 * 24 * 3600


class StoredResult(Record):
    id: str
    document: JobResult
    artifacts: list[str]

    @classmethod
    def of(cls, row: ResultRow) -> "StoredResult":
        return cls.model_validate(row, from_attributes=True)


def cache_key(request: JobRequest) -> str:
    """Covers the graph, the inputs, the options with their defaults, and the engine's version."""
    text = json.dumps([VERSION, request.model_dump(mode="json")], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


def artifact_key(tenant: str, result_id: str, name: str) -> str:
    return f"{tenant}/results/{result_id}/{name}"


class ResultCache:
    """The results table, with Redis in front where there is one.

    Redis may be empty, away or out of date. A job can only point at a result that is still in the
    table, so a stale entry shows up as a refused foreign key and is then forgotten.
    """

    def __init__(self, database: Database, redis: Redis | None) -> None:
        self._database = database
        self._redis = redis

    def find(self, tenant: str, key: str) -> StoredResult | None:
        if result := self._recall(tenant, key):
            return result
        query = select(ResultRow).filter_by(tenant=tenant, cache_key=key).limit(1)
        with self._database.transaction() as session:
            row = session.scalar(query)
        if row is None:
            return None
        self.remember(tenant, key, result := StoredResult.of(row))
        return result

    def remember(self, tenant: str, key: str, result: StoredResult) -> None:
        if self._redis is not None:
            with suppress(RedisError):
                self._redis.set(_entry(tenant, key), result.model_dump_json(), ex=_KEEP_SECONDS)

    def forget(self, tenant: str, key: str) -> None:
        if self._redis is not None:
            with suppress(RedisError):
                self._redis.delete(_entry(tenant, key))

    def _recall(self, tenant: str, key: str) -> StoredResult | None:
        with suppress(RedisError, ValidationError):
            if self._redis is not None and (text := self._redis.get(_entry(tenant, key))):
                return StoredResult.model_validate_json(text)
        return None


def _entry(tenant: str, key: str) -> str:
    return f"lowtide:result:v1:{tenant}:{key}"
