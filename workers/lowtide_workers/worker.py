"""A worker: takes jobs one at a time, keeps a warm process ready, and reaps expired leases."""

import logging
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from uuid import uuid4

from lowtide.contract.running import Device
from lowtide.store.backends import Backends
from lowtide.store.claims import Claims
from lowtide.store.errors import Unavailable
from lowtide.store.heartbeats import Heartbeats
from lowtide.store.sessions import remove_expired
from lowtide_workers.attempt import Attempt
from lowtide_workers.periodic import periodically
from lowtide_workers.process import JobProcess, Nursery

_IDLE_SECONDS = 0.5
_REAP_SECONDS = 1.0
_BEAT_SECONDS = 2.0
_BACK_OFF_SECONDS = 2.0

log = logging.getLogger(__name__)


class Worker:
    """Takes only the jobs that ask for its device, so a GPU never waits behind a search."""

    def __init__(self, backends: Backends, stop: threading.Event, device: Device = "cpu") -> None:
        self._device = device
        self._backends = backends
        self._claims = Claims(backends)
        self._stop = stop

    def run(self) -> None:
        """Work until told to stop. A job that is running then goes back to the queue."""
        self._nursery = Nursery(self._backends.settings.job_memory)
        self._spare = self._nursery.spawn()
        try:
            with self._announced(), periodically(self._reap, _REAP_SECONDS):
                while not self._stop.is_set():
                    try:
                        self._step()
                    except Unavailable as error:
                        log.warning("%s", error)
                        self._stop.wait(_BACK_OFF_SECONDS)
        finally:
            self._spare.close()
            self._nursery.close()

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
        if self._spare.died_while_spare:
            self._take_spare().close()
        if not self._spare.settled(_IDLE_SECONDS):
            return
        claim = self._claims.claim_next(self._device)
        # After a claim this only drops a message, so that a backlog does not pile them up.
        self._backends.wakeups.receive(0 if claim else _IDLE_SECONDS)
        if claim is None or self._claims.succeed_from_cache(claim):
            return
        log.info("Job %s started, attempt %d", claim.job_id, claim.attempt)
        with closing(self._take_spare()) as process:
            Attempt(self._backends, claim, process, self._stop).run()

    def _take_spare(self) -> JobProcess:
        taken, self._spare = self._spare, self._nursery.spawn()
        return taken

    def _reap(self) -> None:
        for job_id in self._claims.requeue_expired():
            log.warning("Job %s lost its worker, and is queued again", job_id)
        remove_expired(self._backends)
