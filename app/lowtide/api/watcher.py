"""One watcher of the database for all the replies that wait, so that waiting costs nothing.

A poll asks how far the watched jobs have come, reads each one that has moved once for all its
waiters, and then asks whose keys have lapsed. In that order, nothing later than a revoking is told.
It polls because SQLite can't notify, and LISTEN does not pass through PgBouncer.
"""

import asyncio
import contextvars
import resource
import threading
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from fastapi.concurrency import run_in_threadpool

from lowtide.api.gate import refusal
from lowtide.contract.jobs import Job
from lowtide.contract.wording import counted
from lowtide.store.backends import Backends
from lowtide.store.errors import NotFound, OverLimit, Unavailable
from lowtide.store.jobs import Jobs
from lowtide.store.jobs.history import ProgressEvent
from lowtide.store.jobs.marks import Mark, Marks
from lowtide.store.keys import Caller, Keys

_SHORTEST_PAUSE_SECONDS = 0.02
_LONGEST_PAUSE_SECONDS = 0.25
_POLLING_SHARE = 0.02
"""Between those two, the pause is such that polling takes this share of the time."""


@dataclass(frozen=True)
class Reading:
    mark: Mark
    """The job has come at least this far."""
    job: Job
    progress: Sequence[ProgressEvent]


class Watch:
    """One reply's wait for one job."""

    def __init__(self, caller: Caller, jobs: Jobs, reading: Reading) -> None:
        self.caller, self.jobs, self.reading = caller, jobs, reading
        self._woken = asyncio.Event()
        self._is_over = False
        self._error: Exception | None = None

    async def follow(self) -> AsyncIterator[tuple[Job, Sequence[ProgressEvent]]]:
        """The job now and whenever it has moved, until it or the watch ends."""
        while True:
            self._woken.clear()
            if self._error is not None:
                raise self._error.with_traceback(None)  # Or it would grow with each waiter.
            reading, is_last = self.reading, self._is_over
            yield self.jobs.with_own_links(reading.job), reading.progress
            if is_last or reading.job.finished:
                return
            await self._woken.wait()

    def tell(self, reading: Reading) -> None:
        if reading.mark > self.reading.mark:
            self.reading = reading
            self._woken.set()

    def end(self, error: Exception | None = None) -> None:
        self._is_over, self._error = True, self._error or error
        self._woken.set()


@dataclass
class _Watched:
    """A job, and what its waiters share."""

    jobs: Jobs
    progress: Sequence[ProgressEvent]
    watches: set[Watch] = field(default_factory=set)

    def is_behind(self, mark: Mark) -> bool:
        return any(watch.reading.mark < mark for watch in self.watches)

    def read(self, job_id: str, mark: Mark) -> Reading | NotFound:
        try:
            job = self.jobs.get(job_id)
        except NotFound as error:
            return error
        self.progress = [*self.progress, *self.jobs.progress(job_id, len(self.progress))]
        return Reading(mark, job, self.progress)


class Watcher:
    """For the event loop's thread only. Once `stop` is set, each watch ends after one more poll."""

    def __init__(self, backends: Backends, stop: threading.Event) -> None:
        self._marks, self._keys = Marks(backends.database), Keys(backends.database)
        self._seats = _Seats(backends.settings.max_waiters)
        self._stop = stop
        self._watched: dict[str, _Watched] = {}
        self._task: asyncio.Task[None] | None = None

    @contextmanager
    def watching(
        self, caller: Caller, jobs: Jobs, job: Job, progress: Sequence[ProgressEvent] = ()
    ) -> Iterator[Watch]:
        """Raises OverLimit or Unavailable if too many wait, unless the job has ended."""
        watch = Watch(caller, jobs, Reading(Mark.of(job, progress), job, progress))
        if job.finished:
            yield watch
            return
        with self._seats.taken(caller):
            watches = self._watched.setdefault(job.id, _Watched(jobs, progress)).watches
            watches.add(watch)
            if self._task is None or self._task.done():
                # In a context of its own, since it outlives this request.
                self._task = asyncio.create_task(self._run(), context=contextvars.Context())
            try:
                yield watch
            finally:
                watches.remove(watch)
                if not watches:
                    del self._watched[job.id]

    async def _run(self) -> None:
        await asyncio.sleep(_SHORTEST_PAUSE_SECONDS)
        while self._watched:
            started, is_last = time.monotonic(), self._stop.is_set()
            try:
                await self._poll()
            except Exception as error:
                for watch in self._watches():
                    watch.end(error)
            if is_last:
                for watch in self._watches():
                    watch.end()
            pause = (time.monotonic() - started) / _POLLING_SHARE
            await asyncio.sleep(min(max(pause, _SHORTEST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS))

    async def _poll(self) -> None:
        marks = await run_in_threadpool(self._marks.read, list(self._watched))
        moved = [
            (job_id, watched, mark)
            for job_id, mark in marks.items()
            if (watched := self._watched.get(job_id)) and watched.is_behind(mark)
        ]
        # Those who join from here on hear nothing of this poll, which does not check their keys.
        audiences = [list(watched.watches) for _, watched, _ in moved]
        key_ids = self._seats.key_ids()

        def read() -> tuple[list[Reading | NotFound], set[str | None]]:
            readings = [watched.read(job_id, mark) for job_id, watched, mark in moved]
            return readings, self._keys.lapsed(key_ids)

        readings, lapsed = await run_in_threadpool(read)
        for watch in self._watches() if lapsed else ():
            if watch.caller.key_id in lapsed:
                watch.end(refusal(has_key=watch.caller.key_id is not None))
        for audience, reading in zip(audiences, readings, strict=True):
            for watch in audience:
                if isinstance(reading, Reading):
                    watch.tell(reading)
                else:
                    watch.end(reading)

    def _watches(self) -> Iterator[Watch]:
        return (watch for watched in self._watched.values() for watch in watched.watches)


class _Seats:
    """Who waits. Each holds a socket, and half of the open files stay free for other requests."""

    def __init__(self, most_per_tenant: int) -> None:
        self._most_per_tenant = most_per_tenant
        self._by_tenant = Counter[str | None]()
        self._by_key = Counter[str | None]()

    def key_ids(self) -> set[str | None]:
        return set(self._by_key)

    @contextmanager
    def taken(self, caller: Caller) -> Iterator[None]:
        self._admit(caller.tenant)
        self._count(caller, 1)
        try:
            yield
        finally:
            self._count(caller, -1)

    def _count(self, caller: Caller, change: int) -> None:
        for counts, name in ((self._by_tenant, caller.tenant), (self._by_key, caller.key_id)):
            counts[name] += change
            if not counts[name]:
                del counts[name]

    def _admit(self, tenant: str | None) -> None:
        if self._by_tenant[tenant] >= self._most_per_tenant:
            raise OverLimit(
                f"You are at the limit of {counted(self._most_per_tenant, 'waiting request')}, "
                "which counts event streams too. Close some, read the job without waiting, or have "
                "the service's operator raise LOWTIDE_MAX_WAITERS."
            )
        most_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        if most_files != resource.RLIM_INFINITY and self._by_tenant.total() >= most_files // 2:
            raise Unavailable(
                "As many requests are waiting as the server has open files for. Read the job "
                "without waiting, or have the service's operator raise the limit (ulimit -n)."
            )
