"""Upkeep that goes on beside a process's main work, and outlasts a backend's absence."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from lowtide.store.errors import Unavailable

log = logging.getLogger(__name__)


@contextmanager
def periodically(
    action: Callable[[], object], interval_seconds: float, *, last_call_seconds: float | None = None
) -> Iterator[None]:
    """With `last_call_seconds`, the action runs once more at the end, and has that long to."""
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(interval_seconds):
            _try(action)
        if last_call_seconds is not None:
            _try(action)

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join(last_call_seconds)


def _try(action: Callable[[], object]) -> None:
    try:
        action()
    except Unavailable as error:
        log.warning("%s", error)
    except Exception:
        log.exception("Upkeep failed, and will be tried again")
