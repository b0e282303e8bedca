"""Sends each due delivery on a thread of its own, so that a slow receiver holds up only itself."""

import logging
import threading
from collections import Counter
from collections.abc import Iterable
from http import HTTPStatus

from lowtide.contract.version import VERSION
from lowtide.store.database import Database
from lowtide.store.errors import Unavailable
from lowtide.store.tables import DeliveryRow
from lowtide.store.webhooks.deliveries import Deliveries, Failure, message_id
from lowtide.store.webhooks.guard import NotPublic
from lowtide.store.webhooks.sending import Sender, Unanswered
from lowtide.store.webhooks.signing import Signer

_MOST_AT_ONCE = 256
_MOST_FOR_A_TENANT = 64
_MOST_FOR_A_URL = 16
_HEADERS = {"content-type": "application/json", "user-agent": f"lowtide/{VERSION}"}

log = logging.getLogger(__name__)


class Courier:
    def __init__(self, database: Database, deliveries: Deliveries, sender: Sender) -> None:
        self._database = database
        self._deliveries = deliveries
        self._sender = sender
        self._under_way: dict[threading.Thread, DeliveryRow] = {}

    def dispatch(self) -> None:
        """Start what is due, without waiting for any receiver."""
        if not self._deliveries.any_due():
            return
        self._deliveries.collect()
        self._under_way = {t: row for t, row in self._under_way.items() if t.is_alive()}
        while len(self._under_way) < _MOST_AT_ONCE and (claimed := self._claim()):
            # A process may exit in mid-send: the lease brings the delivery back.
            thread = threading.Thread(target=self._deliver, args=(claimed,), daemon=True)
            self._under_way[thread] = claimed
            thread.start()

    def _claim(self) -> DeliveryRow | None:
        rows = self._under_way.values()
        return self._deliveries.claim(
            busy_urls=_at_least(_MOST_FOR_A_URL, (row.url for row in rows)),
            busy_tenants=_at_least(_MOST_FOR_A_TENANT, (row.tenant for row in rows)),
        )

    def _deliver(self, claimed: DeliveryRow) -> None:
        try:
            state = self._deliveries.record(claimed, self._attempt(claimed))
        except Unavailable as error:
            log.warning("%s", error)
        else:
            log.info("The webhook of job %s is %s", claimed.job_id, state.status)

    def _attempt(self, claimed: DeliveryRow) -> Failure | None:
        body = claimed.body
        signed = Signer(self._database, claimed.tenant).headers(message_id(claimed.job_id), body)
        try:
            status = self._sender.post(claimed.url, _HEADERS | signed, body.encode())
        except (NotPublic, Unanswered) as error:
            return Failure(str(error), final=isinstance(error, NotPublic))
        except Exception:
            # Left to its lease, this delivery would be tried for ever.
            log.exception("The webhook of job %s met a fault", claimed.job_id)
            return Failure("Sending met a fault in lowtide. The API's log has the cause.")
        if 200 <= status < 300:
            return None
        return Failure(f"The receiver answered {status}.", final=status == HTTPStatus.GONE)


def _at_least(count: int, names: Iterable[str]) -> list[str]:
    return [name for name, seen in Counter(names).items() if seen >= count]
