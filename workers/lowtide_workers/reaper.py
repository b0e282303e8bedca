"""Puts back the jobs whose workers have stopped renewing their leases."""

import logging
import math
import time

from lowtide.store.backends import Backends
from lowtide.store.monitoring.logs import logging_about
from lowtide.store.queue.claims import Claims

REAP_SECONDS = 0.5

_OUTAGE_SECONDS = 3.0
"""A longer loss of contact may have cost live workers their leases. They get this long to renew."""

log = logging.getLogger(__name__)


class Reaper:
    """While the database is away every lease runs out, and no worker is to blame."""

    def __init__(self, backends: Backends) -> None:
        self._database, self._claims = backends.database, Claims(backends)
        self._last_contact = self._in_contact_since = -math.inf

    def reap(self) -> None:
        if self._seconds_in_contact() >= _OUTAGE_SECONDS:
            for job_id in self._claims.requeue_expired():
                with logging_about(job_id=job_id):
                    log.warning("Job %s lost its worker, and is queued again", job_id)

    def _seconds_in_contact(self) -> float:
        self._database.check()
        now = time.monotonic()
        if now - self._last_contact > _OUTAGE_SECONDS:
            self._in_contact_since = now
        self._last_contact = now
        return now - self._in_contact_since
