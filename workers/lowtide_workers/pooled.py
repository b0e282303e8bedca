"""The program of a worker in a pool. It stops when its input closes, as when the pool is killed."""

import os
import sys
import threading

from lowtide.contract.errors import LowtideError
from lowtide.store.backends import open_backends
from lowtide.store.settings import load_settings
from lowtide_workers.lifecycle import start_logging, stop_on_signals
from lowtide_workers.worker import Worker


def main() -> None:
    start_logging()
    stop = stop_on_signals()

    def stop_with_the_pool() -> None:
        os.read(sys.stdin.fileno(), 1)
        stop.set()

    threading.Thread(target=stop_with_the_pool, daemon=True).start()
    try:
        with open_backends(load_settings()) as backends:
            Worker(backends, stop).run()
    except LowtideError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
