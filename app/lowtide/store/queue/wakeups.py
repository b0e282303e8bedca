"""The queue, on Huey's SQLite or Redis transport.

A message only tells a worker to look at the job table. Workers also look when no message has come
for a while, so one that is lost costs a little time and never a job.
"""

import json
import logging
import sqlite3
import time

from huey.storage import RedisStorage, SqliteStorage
from redis import Redis, RedisError

from lowtide.store.errors import Unavailable
from lowtide.store.settings import Settings

_NAME = "lowtide"
_POLL_SECONDS = 0.02
_FAULTS = (RedisError, sqlite3.Error)

log = logging.getLogger(__name__)


class Wakeups:
    def __init__(self, settings: Settings, redis: Redis | None) -> None:
        if redis is not None:
            self._blame = ("Redis", "LOWTIDE_REDIS_URL")
            self._huey = RedisStorage(_NAME, blocking=False, connection_pool=redis.connection_pool)
            return
        self._blame = ("The queue", "LOWTIDE_DATA_DIR")
        try:
            self._huey = SqliteStorage(_NAME, str(settings.data_path("queue.db")), fsync=False)
        except sqlite3.Error as error:
            raise Unavailable.because(*self._blame, error) from None

    def send(self, job_id: str) -> None:
        try:
            self._huey.enqueue(json.dumps({"version": 1, "job_id": job_id}).encode())
        except _FAULTS as error:
            log.warning("No wake-up was sent for job %s: %s", job_id, error)

    def receive(self, wait_seconds: float = 0) -> bool:
        """Take one message, if one comes in time."""
        deadline = time.monotonic() + wait_seconds
        while not self._take():
            if time.monotonic() >= deadline:
                return False
            time.sleep(_POLL_SECONDS)
        return True

    def _take(self) -> bool:
        try:
            return self._huey.dequeue() is not None
        except _FAULTS:
            return False

    def check(self) -> None:
        try:
            self._huey.queue_size()
        except _FAULTS as error:
            raise Unavailable.because(*self._blame, error) from None

    def close(self) -> None:
        self._huey.close()
