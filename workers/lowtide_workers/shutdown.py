"""How a long-running process is told to stop: gently by SIGTERM, and then at once."""

import signal
import threading
from itertools import count


class Stop:
    def __init__(self, drain_seconds: float) -> None:
        self._drain_seconds = drain_seconds
        self.asked = threading.Event()
        """Take no more work."""
        self.due = threading.Event()
        """Give up the work in hand too."""

    def drain(self) -> None:
        self.asked.set()
        deadline = threading.Timer(self._drain_seconds, self.due.set)
        deadline.daemon = True
        deadline.start()

    def now(self) -> None:
        self.asked.set()
        self.due.set()


def stop_on_signals(drain_seconds: float) -> Stop:
    stop, signals_before = Stop(drain_seconds), count()

    def handle(number: int, _: object) -> None:
        gently = next(signals_before) == 0 and number == signal.SIGTERM
        # A handler that took an event's lock itself could interrupt the lock's holder.
        threading.Thread(target=stop.drain if gently else stop.now).start()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handle)
    return stop
