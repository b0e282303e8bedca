"""What goes on beside the API: webhooks and retention. Every replica may do both at once."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from lowtide.store.backends import Backends
from lowtide.store.periodic import periodically
from lowtide.store.retention import Retention
from lowtide.store.webhooks.courier import Courier
from lowtide.store.webhooks.deliveries import Deliveries
from lowtide.store.webhooks.guard import Guard
from lowtide.store.webhooks.sending import Sender

_DISPATCH_SECONDS = 0.25
_RETAIN_SECONDS = 5.0
_ROUND_SECONDS = 2.0


@contextmanager
def upkeep(backends: Backends) -> Iterator[None]:
    database, retention = backends.database, Retention(backends)
    sender = Sender(Guard(backends.settings.webhook_allow))
    courier = Courier(database, Deliveries(database), sender)

    def retain() -> None:
        deadline = time.monotonic() + _ROUND_SECONDS
        while retention.step() and time.monotonic() < deadline:
            pass

    with periodically(courier.dispatch, _DISPATCH_SECONDS), periodically(retain, _RETAIN_SECONDS):
        yield
