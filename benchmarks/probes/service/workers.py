"""What a second worker adds."""

import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

from benchmarks.probes.records import Figure
from benchmarks.probes.service.servers import Fresh, keyed_service
from benchmarks.probes.service.work import cost_graph, uncached
from benchmarks.timing import seconds
from tests.service.running import WAIT, Service, worker
from tests.store.servers import eventually

_JOBS = 8
_OPTIONS = {"cores": 1, "budget": "10%", "iterations": 25_000}
"""A search of a fixed number of moves, so both queues hold the same work."""


def workers(fresh: Fresh) -> Iterator[Figure]:
    with keyed_service(settings := fresh(), "--workers", "0") as service, ExitStack() as stack:
        taken_seconds = []
        for count in (1, 2):
            stack.enter_context(worker(settings, stdout=subprocess.DEVNULL))
            eventually(partial(_runs_side_by_side, service, count))
            taken_seconds.append(seconds(partial(_drain, service)))
    one, two = taken_seconds
    yield Figure("speed of two workers over one", one / two, at_least=1.7)


def _submit(service: Service, count: int) -> list[dict[str, Any]]:
    return [uncached(service, cost_graph(24), _OPTIONS, wait=False) for _ in range(count)]


def _drain(service: Service) -> None:
    for job in _submit(service, _JOBS):
        assert service.job(job, WAIT)["status"] == "succeeded"


def _runs_side_by_side(service: Service, count: int) -> bool:
    """Once it does, every worker is warm."""
    _, last = _submit(service, 2)
    most = 0
    while service.job(last)["status"] in ("queued", "running"):
        most = max(most, len(service.api.get("/v1/jobs?status=running").json()["items"]))
        time.sleep(0.1)
    return most == count
