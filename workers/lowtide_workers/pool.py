"""The workers that `lowtide serve` runs beside its API."""

import logging
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from lowtide_workers.periodic import periodically

_CHECK_SECONDS = 1.0
_STOP_SECONDS = 15.0

log = logging.getLogger(__name__)


@contextmanager
def local_workers(count: int) -> Iterator[None]:
    """Keep `count` workers alive, each with an equal share of the cores."""
    workers = [_start(count) for _ in range(count)]

    def replace_the_dead() -> None:
        for index, worker in enumerate(workers):
            if (status := worker.poll()) is not None:
                log.warning("A worker ended with status %d; starting another", status)
                workers[index] = _start(count)

    try:
        with periodically(replace_the_dead, _CHECK_SECONDS):
            yield
    finally:
        _stop(workers)


def _start(count: int) -> subprocess.Popen[bytes]:
    share = {"LOWTIDE_WORKER_CORES": str(min(256, max(1, _cores() // count)))} if count > 1 else {}
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "lowtide_workers.pooled"],
        stdin=subprocess.PIPE,
        env=share | dict(os.environ),
        start_new_session=True,
    )


def _stop(workers: list[subprocess.Popen[bytes]]) -> None:
    for worker in workers:
        assert worker.stdin is not None
        worker.stdin.close()
    for worker in workers:
        try:
            worker.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            worker.kill()
            worker.wait()


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
