"""The workers that `lowtide serve` runs beside its API."""

import logging
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from lowtide.contract.cores import usable_cores
from lowtide.contract.errors import LowtideError
from lowtide.store.backends import open_backends
from lowtide.store.monitoring.logs import start_logging
from lowtide.store.settings import load_settings
from lowtide_workers.shutdown import Stop, stop_on_signals
from lowtide_workers.worker import Worker

_CHECK_SECONDS = 1.0
_DRAIN_CHECK_SECONDS = 0.05
_STOP_SECONDS = 10.0

_Worker = subprocess.Popen[bytes]

log = logging.getLogger(__name__)


@contextmanager
def local_workers(count: int, stop: Stop) -> Iterator[threading.Event]:
    """Keep `count` workers alive until `stop`. The event is set once they have all ended."""
    workers, ended = [_start(count) for _ in range(count)], threading.Event()

    def supervise() -> None:
        try:
            while not stop.asked.wait(_CHECK_SECONDS):
                _replace_the_dead(workers)
            _drain(workers, stop)
            _stop(workers)
        finally:
            ended.set()

    threading.Thread(target=supervise, daemon=True).start()
    try:
        yield ended
    finally:
        if not stop.asked.is_set():
            stop.now()
        ended.wait()


def _start(count: int) -> _Worker:
    """Each has an equal share of the cores."""
    cores = min(256, max(1, usable_cores() // count))
    share = {"LOWTIDE_WORKER_CORES": str(cores)} if count > 1 else {}
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "lowtide_workers.pool"],
        bufsize=0,
        stdin=subprocess.PIPE,
        env=share | dict(os.environ),
        start_new_session=True,
    )


def _replace_the_dead(workers: list[_Worker]) -> None:
    for index, worker in enumerate(workers):
        if (status := worker.poll()) is not None:
            log.warning("A worker ended with status %d; starting another", status)
            try:
                workers[index] = _start(len(workers))
            except OSError as error:
                log.warning("No worker could be started: %s", error)


def _drain(workers: list[_Worker], stop: Stop) -> None:
    """By a byte and not a signal: a worker may have had one already, and a second stops it."""
    for worker in workers:
        assert worker.stdin is not None
        with suppress(BrokenPipeError):
            worker.stdin.write(b"\n")
    while any(worker.poll() is None for worker in workers):
        if stop.due.wait(_DRAIN_CHECK_SECONDS):
            return


def _stop(workers: list[_Worker]) -> None:
    for worker in workers:
        assert worker.stdin is not None
        worker.stdin.close()
    deadline = time.monotonic() + _STOP_SECONDS
    for worker in workers:
        try:
            worker.wait(max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            worker.kill()
            worker.wait()


def _work() -> None:
    """The program of one worker of the pool.

    A byte on its input drains it. It stops at once if its input closes, as when the pool dies.
    """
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
    _work()
