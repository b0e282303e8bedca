"""What each long-running process of the service sets up first: its log, and its way out."""

import logging
import signal
import threading


def start_logging() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
    for name in ("lowtide", "lowtide_workers"):
        logging.getLogger(name).setLevel(logging.INFO)


def stop_on_signals() -> threading.Event:
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        # A handler that took the event's lock itself could interrupt the lock's holder.
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
    return stop
