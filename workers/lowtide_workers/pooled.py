"""The program of a worker in a pool.

A byte on its input drains it. It stops at once when its input closes, as when the pool is killed.
"""

import os
import sys
import threading

from lowtide.contract.errors import LowtideError
from lowtide.store.backends import open_backends
from lowtide.store.monitoring.logs import start_logging
from lowtide.store.settings import load_settings
from lowtide_workers.stopping import stop_on_signals
from lowtide_workers.worker import Worker


def main() -> None:
    start_logging()
    settings = load_settings()
    stop = stop_on_signals(settings.drain_seconds)

    def stop_with_the_pool() -> None:
        while os.read(sys.stdin.fileno(), 1):
            stop.drain()
        stop.now()

    threading.Thread(target=stop_with_the_pool, daemon=True).start()
    try:
        # The pool has checked the settings, and a worker can wait for a part that is away.
        with open_backends(settings, checked=False) as backends:
            Worker(backends, stop).run()
    except LowtideError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
