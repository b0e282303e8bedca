"""Upkeep that goes on beside a worker's main loop, and outlasts a backend's absence."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from lowtide.store.errors import Unavailable

log = logging.getLogger(__name__)


@contextmanager
def periodically(action: Callable[[], object], interval_seconds: float) -> Iterator[None]:
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(interval_seconds):
            try:
                action()
            except Unavailable as error:
                log.warning("%s", error)
            except Exception:
                log.exception("Upkeep failed, and will be tried again")

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
