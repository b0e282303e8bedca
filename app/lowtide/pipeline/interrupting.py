"""Ctrl-C during a search, which ends the search and not the job."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from lowtide.pipeline.context import Context

_STDERR = 2
_NOTICE = b"\nStopping the search, and keeping the best so far. Ctrl-C again keeps nothing.\n"


@contextmanager
def ctrl_c_ends_search(context: Context) -> Iterator[None]:
    """For the main thread. Until the job has a baseline, there is nothing to keep."""

    def on_interrupt(*_: object) -> None:
        has_baseline = any(stage.name == "baseline" for stage in context.stages)
        if context.is_interrupted or not has_baseline:
            raise KeyboardInterrupt
        context.clock.stop.set()
        with suppress(OSError):
            os.write(_STDERR, _NOTICE)  # sys.stderr may be in the middle of a write.

    previous = signal.signal(signal.SIGINT, on_interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
