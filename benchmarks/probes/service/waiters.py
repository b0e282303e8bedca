"""What many waiting requests and event streams cost the API, and how soon they are woken."""

import resource
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from statistics import median

from benchmarks.probes.records import Figure
from benchmarks.probes.service.servers import Fresh, keyed_service
from benchmarks.timing import in_turns, seconds
from lowtide.contract.jobs import JobRequest
from lowtide.contract.options import Options
from lowtide.store.backends import open_backends
from lowtide.store.jobs import Jobs
from lowtide.store.settings import Settings
from tests.service.running import BUFFERS, Service

_WAITERS = 1000
_WAKE_UPS = 9
_READS = 200
_SETTLING_SECONDS = 2
"""New waits are polled more often."""
_QUIET_SECONDS = 15.5
"""One round of the streams' keep-alive comments."""


def waiters(fresh: Fresh) -> Iterator[Figure]:
    embedded = fresh().model_copy(update={"database_url": None, "redis_url": None})
    yield from measure("SQLite", embedded)
    yield from measure("Postgres", fresh())


def measure(database: str, settings: Settings) -> Iterator[Figure]:
    """Each waits for a queued job of its own. Half are requests, and half are streams."""
    with keyed_service(settings, "--workers", "0") as service, _room_for_sockets():
        urls = _queued_jobs(service, settings)
        with (
            keyed_service(settings, "--workers", "0") as idle,
            ExitStack() as stack,
        ):
            held = [
                stack.enter_context(_waiting(service, url, is_stream=bool(number % 2)))
                for number, url in enumerate(urls)
            ]
            slowdown = _slowdown(idle, service, urls[0])
            time.sleep(_SETTLING_SECONDS)
            share = _share_of_a_core(service)
            requests = list(zip(urls, held, strict=True))[::2]
            delays = [_wake_up_seconds(service, *each) for each in requests[:_WAKE_UPS]]
    name = f"{_WAITERS:,} waiting, on {database}"
    yield Figure(f"{name}: the API's share of a core, %", 100 * share, digits=1, at_most=5)
    yield Figure(f"{name}: another request's time over an idle API's", slowdown, at_most=2)
    yield Figure(f"{name}: a wake-up, s", median(delays), at_most=0.5, worst=max(delays))


def _queued_jobs(service: Service, settings: Settings) -> list[str]:
    graph_id = service.api.post("/v1/graphs", files={"graph": BUFFERS}).json()["id"]
    with open_backends(settings) as backends:
        jobs = Jobs(backends, "bench", lambda *_: "")
        work = (JobRequest(graph_id=graph_id, options=Options(seed=n)) for n in range(_WAITERS))
        return [f"/v1/jobs/{jobs.submit(each).id}" for each in work]


@contextmanager
def _waiting(service: Service, url: str, *, is_stream: bool) -> Iterator[socket.socket]:
    path, prefer = (f"{url}/events", "") if is_stream else (url, "Prefer: wait=600\r\n")
    key = service.api.headers["authorization"]
    head = f"GET {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: {key}\r\n{prefer}\r\n"
    with socket.create_connection(("127.0.0.1", service.api.base_url.port), 60) as connection:
        connection.sendall(head.encode())
        if is_stream:
            assert connection.recv(4096).startswith(b"HTTP/1.1 200")
        yield connection


def _slowdown(idle: Service, busy: Service, url: str) -> float:
    """Two APIs on one database take turns, so a slow spell of the machine falls on both."""

    def read(connection: HTTPConnection) -> None:
        connection.request("GET", url, headers={"authorization": busy.api.headers["authorization"]})
        reply = connection.getresponse()
        assert (reply.status, bool(reply.read())) == (200, True)

    first, second = (HTTPConnection("127.0.0.1", each.api.base_url.port) for each in (idle, busy))
    with closing(first), closing(second):
        alone, beside = in_turns([lambda: read(first), lambda: read(second)], _READS, warm_ups=20)
    return beside.median_seconds / alone.median_seconds


def _share_of_a_core(service: Service) -> float:
    before = sum(service.process.cpu_times()[:2])
    elapsed = seconds(lambda: time.sleep(_QUIET_SECONDS))
    return (sum(service.process.cpu_times()[:2]) - before) / elapsed


def _wake_up_seconds(service: Service, url: str, connection: socket.socket) -> float:
    started = time.perf_counter()
    service.api.post(f"{url}/cancel").raise_for_status()
    assert connection.recv(4096).startswith(b"HTTP/1.1 200")
    return time.perf_counter() - started


@contextmanager
def _room_for_sockets() -> Iterator[None]:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2 * _WAITERS), hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
