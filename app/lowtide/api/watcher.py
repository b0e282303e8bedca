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
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Sequence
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

_POLL_SECONDS = 0.25
_QUICK_POLL_SECONDS = 0.025
_FRESH_SECONDS = 1.5
"""A job is also polled quickly for this long after a wait begins, since many end by then."""
_HEARTBEAT_SECONDS = 15.0

_Loop = Callable[[], Coroutine[None, None, None]]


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
        """The job now, at each change and at each heartbeat, until it or the watch ends."""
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
            self.wake()

    def end(self, error: Exception | None = None) -> None:
        self._is_over, self._error = True, self._error or error
        self.wake()

    def wake(self) -> None:
        self._woken.set()


@dataclass
class _Watched:
    """A job, and what its waiters share."""

    jobs: Jobs
    progress: Sequence[ProgressEvent]
    watches: set[Watch] = field(default_factory=set)
    fresh_until: float = 0

    def is_behind(self, mark: Mark) -> bool:
        return any(watch.reading.mark < mark for watch in self.watches)

    def read(self, job_id: str, mark: Mark) -> Reading | NotFound:
        try:
            job = self.jobs.get(job_id)
        except NotFound as error:
            return error
        self.progress = [*self.progress, *self.jobs.progress(job_id, len(self.progress))]
        return Reading(mark, job, self.progress)


_ByJob = dict[str, _Watched]


class Watcher:
    """For the event loop's thread only. Once `stop` is set, each watch ends after one more poll."""

    def __init__(self, backends: Backends, stop: threading.Event) -> None:
        self._marks, self._keys = Marks(backends.database), Keys(backends.database)
        self._seats = _Seats(backends.settings.max_waiters)
        self._stop = stop
        self._watched: _ByJob = {}
        self._polling = asyncio.Lock()
        self._tasks: dict[_Loop, asyncio.Task[None]] = {}

    @contextmanager
    def watching(
        self, caller: Caller, jobs: Jobs, job: Job, progress: Sequence[ProgressEvent] = ()
    ) -> Iterator[Watch]:
        """Raises OverLimit or Unavailable if too many wait, unless the job has ended."""
        watch = Watch(caller, jobs, Reading(Mark.of(job, progress), job, progress))
        if job.finished:
            yield watch
            return
        with self._seats.taken(caller.tenant):
            watched = self._watched.setdefault(job.id, _Watched(jobs, progress))
            watched.watches.add(watch)
            watched.fresh_until = time.monotonic() + _FRESH_SECONDS
            self._keep_running(self._poll_all, self._poll_fresh)
            try:
                yield watch
            finally:
                watched.watches.remove(watch)
                if not watched.watches:
                    del self._watched[job.id]

    def _keep_running(self, *loops: _Loop) -> None:
        """Each in a context of its own, since it outlives the request that starts it."""
        for loop in loops:
            if loop not in self._tasks or self._tasks[loop].done():
                self._tasks[loop] = asyncio.create_task(loop(), context=contextvars.Context())

    async def _poll_all(self) -> None:
        last_beat = time.monotonic()
        while self._watched:
            await asyncio.sleep(_POLL_SECONDS)
            is_last = self._stop.is_set()
            await self._poll(dict(self._watched))
            if is_last:
                for watch in _watches(self._watched):
                    watch.end()
            elif time.monotonic() - last_beat >= _HEARTBEAT_SECONDS:
                # All at once: a timer for each stream would cost more than all the polls.
                last_beat = time.monotonic()
                for watch in _watches(self._watched):
                    watch.wake()

    async def _poll_fresh(self) -> None:
        while True:
            await asyncio.sleep(_QUICK_POLL_SECONDS)
            moment = time.monotonic()
            fresh = {id: each for id, each in self._watched.items() if each.fresh_until > moment}
            if not fresh:
                return
            await self._poll(fresh)

    async def _poll(self, watched: _ByJob) -> None:
        """An error ends every wait, also those that began while the database was silent."""
        try:
            async with self._polling:
                await self._tell_changes(watched)
        except Exception as error:
            for watch in _watches(self._watched):
                watch.end(error)

    async def _tell_changes(self, watched: _ByJob) -> None:
        marks = await run_in_threadpool(self._marks.read, watched)
        moved = {id: mark for id, mark in marks.items() if watched[id].is_behind(mark)}
        # Those who join from here on hear nothing of this poll, which does not check their keys.
        audience = list(_watches(watched))
        key_ids = {watch.caller.key_id for watch in audience}

        def read() -> tuple[dict[str, Reading | NotFound], set[str | None]]:
            readings = {id: watched[id].read(id, mark) for id, mark in moved.items()}
            return readings, self._keys.lapsed(key_ids)

        readings, lapsed = await run_in_threadpool(read)
        for watch in audience if readings or lapsed else ():
            if (key_id := watch.caller.key_id) in lapsed:
                watch.end(refusal(has_key=key_id is not None))
            elif isinstance(reading := readings.get(watch.reading.job.id), NotFound):
                watch.end(reading)
            elif reading is not None:
                watch.tell(reading)


def _watches(watched: _ByJob) -> Iterator[Watch]:
    return (watch for each in watched.values() for watch in each.watches)


class _Seats:
    """Who waits. Each holds a socket, and half of the open files stay free for other requests."""

    def __init__(self, most_per_tenant: int) -> None:
        self._most_per_tenant = most_per_tenant
        self._by_tenant = Counter[str | None]()

    @contextmanager
    def taken(self, tenant: str | None) -> Iterator[None]:
        self._admit(tenant)
        self._by_tenant[tenant] += 1
        try:
            yield
        finally:
            self._by_tenant[tenant] -= 1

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
