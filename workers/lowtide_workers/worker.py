"""A worker: takes jobs one at a time, keeps a warm process ready, and reaps expired leases.

While a job runs, the warm process serves inspections, so that none waits for a long search.
"""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from uuid import uuid4

from lowtide.contract.running import Device
from lowtide.store.backends import Backends
from lowtide.store.errors import Unavailable
from lowtide.store.monitoring.logs import logging_about
from lowtide.store.periodic import periodically
from lowtide.store.queue.claims import Claim, Claims
from lowtide.store.queue.heartbeats import Heartbeats
from lowtide.store.sessions import remove_expired
from lowtide_workers.attempt import Attempt
from lowtide_workers.folders import has_room, no_room, remove_abandoned
from lowtide_workers.process import ForkServer, JobProcess
from lowtide_workers.reaper import REAP_SECONDS, Reaper
from lowtide_workers.shutdown import Stop

_IDLE_SECONDS = 0.5
_QUICK_SECONDS = 0.25
_TIDY_SECONDS = 2.0
_BEAT_SECONDS = 2.0
_BACK_OFF_SECONDS = 1.0

log = logging.getLogger(__name__)


class Worker:
    """Takes only the jobs that ask for its device, so a GPU never waits behind a search."""

    def __init__(self, backends: Backends, stop: Stop, device: Device = "cpu") -> None:
        self._device = device
        self._backends = backends
        self._claims = Claims(backends)
        self._stop = stop
        self._spare: JobProcess | None = None

    def run(self) -> None:
        """Work until asked to stop. A job still running when that is due goes back to the queue."""
        self._fork_server = ForkServer(self._backends.settings.job_memory)
        with (
            closing(self._fork_server),
            self._announced(),
            periodically(Reaper(self._backends).reap, REAP_SECONDS),
            periodically(self._tidy, _TIDY_SECONDS),
        ):
            try:
                self._work()
            finally:
                self._drop_spare()

    def _work(self) -> None:
        after_outage = False
        while not self._stop.asked.is_set():
            try:
                if after_outage:  # Leave the jobs to workers that can reach their files.
                    self._backends.blobs.check()
                self._step()
                after_outage = False
            except Unavailable as error:
                log.warning("%s", error)
                after_outage = not self._stop.asked.wait(_BACK_OFF_SECONDS)
            except Exception:
                log.exception("The worker met a fault, and will go on")
                self._stop.asked.wait(_BACK_OFF_SECONDS)

    @contextmanager
    def _announced(self) -> Iterator[None]:
        heartbeats, worker_id = Heartbeats(self._backends), uuid4().hex
        beat = partial(heartbeats.beat, worker_id, self._device)
        with suppress(Unavailable):
            beat()
        try:
            with periodically(beat, _BEAT_SECONDS):
                yield
        finally:
            with suppress(Unavailable):
                heartbeats.retire(worker_id)

    def _step(self) -> None:
        if (process := self._warm_spare()) is None or self._stop.asked.is_set():
            return
        claim = self._claims.claim_next(self._device)
        # After a claim this only drops a message, so that a backlog does not pile them up.
        self._backends.wakeups.receive(0 if claim else _IDLE_SECONDS)
        if claim is None or self._claims.succeed_from_cache(claim):
            return
        self._replace_spare()
        # Until this block ends, the spare belongs to the other thread.
        with periodically(partial(self._step_beside, process), _QUICK_SECONDS):
            self._attempt(claim, process)

    def _step_beside(self, host: JobProcess) -> None:
        """It takes no wake-ups, which are for workers that are idle."""
        if self._device != "cpu" or self._stop.asked.is_set():
            return
        with suppress(Unavailable):  # The host's attempt logs an outage.
            if (process := self._warm_spare()) is None:
                return
            if (claim := self._claims.claim_quick()) and not self._claims.succeed_from_cache(claim):
                self._replace_spare()
                self._attempt(claim, process, host)

    def _attempt(self, claim: Claim, process: JobProcess, host: JobProcess | None = None) -> None:
        with closing(process), logging_about(job_id=claim.job_id, tenant=claim.tenant):
            log.info("Job %s started, attempt %d", claim.job_id, claim.attempt)
            Attempt(self._backends, claim, process, self._stop.due, host).run()

    def _replace_spare(self) -> None:
        self._spare = None
        with suppress(Unavailable):
            self._spare = self._spawn()

    def _warm_spare(self) -> JobProcess | None:
        """No job is claimed without one, so a worker that can't run jobs costs them nothing."""
        if self._spare is not None and not self._spare.is_fit:
            log.warning("The process for the next job was lost; starting another")
            self._drop_spare()
            self._stop.asked.wait(_IDLE_SECONDS)
        if not has_room():
            raise no_room()
        self._spare = self._spare or self._spawn()
        return self._spare if self._spare.is_warm(_IDLE_SECONDS) and self._spare.is_fit else None

    def _spawn(self) -> JobProcess:
        try:
            return self._fork_server.spawn()
        except OSError as error:
            raise no_room(error) from None

    def _drop_spare(self) -> None:
        if self._spare is not None:
            self._spare.close()
            self._spare = None

    def _tidy(self) -> None:
        remove_abandoned()
        remove_expired(self._backends)
