"""The service against its targets, on loopback with Postgres and Redis, as a Markdown table.

    python benchmarks/service.py [hits] [small] [transfer] [history] [workers]

Exits with 1 if a target is missed. Needs the `dev` extra, and the two servers' programs.
"""

import argparse
import hashlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import onnx.parser
import psutil

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.service_history import history_seconds
from lowtide.store.database import Database
from lowtide.store.keys import Keys
from lowtide.store.settings import Settings
from tests.service.running import BUFFERS, WAIT, Service, environment, serve
from tests.store.servers import eventually, free_port, postgres_server, redis_server

ROOT = Path(__file__).parents[1]
MIB = 1 << 20
TINY_MODEL = onnx.parser.parse_model("""
    <ir_version: 9, opset_import: ["": 18]>
    tiny (float[64, 64] x) => (float[64, 64] y) { h = MatMul(x, x)  r = Relu(h)  y = Add(r, x) }
""").SerializeToString()

Fresh = Callable[[], Settings]
"""Gives the settings of a service with no state yet."""


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    at_least: float | None = None
    at_most: float | None = None

    @property
    def missed(self) -> bool:
        return not (self.at_least or 0) <= self.value <= (self.at_most or self.value)

    def row(self) -> str:
        bounds = {"at least": self.at_least, "at most": self.at_most}
        target = "".join(f"{word} {bound:g}" for word, bound in bounds.items() if bound)
        return f"| {self.name} | {self.value:.2f} | {target}{', MISSED' * self.missed} |"


def hits(fresh: Fresh) -> Iterator[Figure]:
    """The two routes take turns, so a busy spell of the machine falls on both."""
    with keyed_service(settings := fresh()) as service, bare_server(settings) as bare_port:
        work = json.dumps({"graph_id": service.optimize(cost_graph(8))["graph_id"]}).encode()
        headers = {"authorization": service.api.headers["authorization"]}
        headers["content-type"] = "application/json"
        ours, bare = (
            partial(poster, p, work, headers) for p in (service.api.base_url.port, bare_port)
        )
        with ours() as hit, bare() as insert:
            assert json.loads(hit())["cached"]
            rounds = [(seconds(hit), seconds(insert)) for _ in range(1200)][200:]
        hit_seconds, bare_seconds = map(statistics.median, zip(*rounds, strict=True))

        def send_many(count: int) -> None:
            with ours() as hit:
                for _ in range(count):
                    hit()

        with ThreadPoolExecutor(4) as clients:
            rate = 1600 / seconds(lambda: list(clients.map(send_many, [400] * 4)))
    yield Figure("cache hits a second, from 4 clients", rate, at_least=200)
    yield Figure("a cache hit, ms", hit_seconds * 1e3)
    yield Figure("a bare insert, ms", bare_seconds * 1e3)
    yield Figure("a cache hit over a bare insert", hit_seconds / bare_seconds, at_most=3)


def small(fresh: Fresh) -> Iterator[Figure]:
    graphs = [("buffer list", BUFFERS, 10, 0.5), ("cost graph", cost_graph(8), 10, 0.5)]
    with keyed_service(fresh()) as service:
        service.optimize(BUFFERS)
        for name, graph, count, most in [*graphs, ("ONNX model", TINY_MODEL, 3, None)]:
            times = [seconds(partial(uncached, service, graph)) for _ in range(count)]
            yield Figure(f"a small {name}, median s", statistics.median(times), at_most=most)
            yield Figure(f"a small {name}, slowest of {count}, s", max(times), at_most=most)


def transfer(fresh: Fresh) -> Iterator[Figure]:
    """The upload is put in an artifact's place, since only artifacts can be downloaded."""
    with keyed_service(settings := fresh()) as service, tempfile.TemporaryFile() as file:
        url = service.optimize(BUFFERS)["artifacts"]["plan.csv"]
        file.truncate(2048 * MIB)
        digest, before = hashlib.sha256(), service.process.memory_info().rss

        def there_and_back() -> None:
            upload = service.api.post("/v1/graphs", files={"graph": ("large", file)}).json()
            blobs = [path for path in (settings.data_dir / "blobs").rglob("*") if path.is_file()]
            [artifact] = (path for path in blobs if path.name == "plan.csv")
            max(blobs, key=lambda path: path.stat().st_size).replace(artifact)
            with service.api.stream("GET", url) as reply:
                for chunk in reply.iter_raw():
                    digest.update(chunk)
            assert digest.hexdigest() == upload["id"]

        grown = peak_bytes(service.process, there_and_back) - before
    yield Figure("growth of the API process over 2 GiB up and down, MiB", grown / MIB, at_most=100)


def history(fresh: Fresh) -> Iterator[Figure]:
    for name, (short, long) in history_seconds(fresh(), fresh()).items():
        label = f"{name}, 100,000 rows ({long * 1e3:.1f} ms) over 1,000"
        yield Figure(label, long / short, at_most=1.5)


def workers(fresh: Fresh) -> Iterator[Figure]:
    """Each job is a search of a fixed number of moves, so both queues hold the same work."""
    graph, options = cost_graph(24), {"cores": 1, "budget": "10%", "iterations": 25_000}
    with keyed_service(settings := fresh(), "--workers", "0") as service, ExitStack() as stack:

        def drain_seconds(count: int) -> float:
            started = time.perf_counter()
            jobs = [uncached(service, graph, options, wait=False) for _ in range(count)]
            assert all(service.job(job, WAIT)["status"] == "succeeded" for job in jobs)
            return time.perf_counter() - started

        def side_by_side() -> int:
            for _ in range(2):
                job = uncached(service, graph, options, wait=False)
            running = partial(service.api.get, "/v1/jobs?status=running")
            most = 0
            while service.job(job)["status"] in ("queued", "running"):
                most = max(most, len(running().json()["items"]))
                time.sleep(0.1)
            return most

        times = []
        for count in (1, 2):
            stack.enter_context(program(settings, "lowtide", "worker"))
            eventually(lambda count=count: side_by_side() == count)
            times.append(drain_seconds(8))
    yield Figure("8 jobs with one worker, s", times[0])
    yield Figure("speed with two workers over one", times[0] / times[1], at_least=1.7)


CASES = {case.__name__: case for case in (hits, small, transfer, history, workers)}


def cost_graph(layers: int) -> bytes:
    """A chain's forward and backward passes."""
    steps = [(f"h{n}", [f"h{n - 1}"]) for n in range(1, layers + 1)]
    steps.append((f"g{layers}", [f"h{layers}"]))
    steps += [(f"g{n}", [f"g{n + 1}", f"h{n}"]) for n in reversed(range(layers))]
    nodes = [
        {
            "name": f"make_{made}",
            "op": "layer",
            "inputs": read,
            "outputs": [made],
            "cost": 1 + n % 5,
        }
        for n, (made, read) in enumerate(steps)
    ]
    values = {name: {"bytes": 64 << n % 3} for n, name in enumerate(["h0", *dict(steps)])}
    graph = {"version": 1, "inputs": ["h0"], "outputs": ["g0"], "values": values, "nodes": nodes}
    return json.dumps(graph).encode()


def uncached(
    service: Service, graph: bytes, options: Mapping[str, object] = {}, *, wait: bool = True
) -> dict[str, Any]:
    job = service.optimize(graph, json.dumps({**options, "cache": False}), WAIT if wait else None)
    assert job["status"] == "succeeded" or not wait, job["error"]
    return job


def seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def peak_bytes(process: psutil.Process, action: Callable[[], None]) -> int:
    with ThreadPoolExecutor(1) as pool:
        acting, peak = pool.submit(action), 0
        while not acting.done():
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.005)
        acting.result()
    return peak


@contextmanager
def poster(port: int, body: bytes, headers: Mapping[str, str]) -> Iterator[Callable[[], bytes]]:
    """A heavier client would add its own time to both sides of a ratio."""

    def post() -> bytes:
        connection.request("POST", "/v1/jobs", body, headers)
        reply = connection.getresponse()
        assert reply.status == 200, reply.read()
        return reply.read()

    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        yield post


@contextmanager
def keyed_service(settings: Settings, *flags: str) -> Iterator[Service]:
    with serve(settings, *flags) as service, closing(Database(settings)) as database:
        service.api.headers["authorization"] = f"Bearer {Keys(database).create('bench')}"
        yield service


@contextmanager
def bare_server(settings: Settings) -> Iterator[int]:
    with program(settings, "benchmarks.service_bare", str(port := free_port())):
        probe = HTTPConnection("127.0.0.1", port)
        eventually(lambda: probe.connect() is None, ignoring=ConnectionError)
        probe.close()
        yield port


@contextmanager
def program(settings: Settings, *arguments: str) -> Iterator[None]:
    command, quiet = [sys.executable, "-m", *arguments], subprocess.DEVNULL
    with subprocess.Popen(command, env=environment(settings), cwd=ROOT, stdout=quiet) as process:
        try:
            yield
        finally:
            process.terminate()


@contextmanager
def fresh_services() -> Iterator[Fresh]:
    with postgres_server() as new_database, ExitStack() as stack:
        yield lambda: Settings(
            data_dir=stack.enter_context(tempfile.TemporaryDirectory()),
            database_url=new_database(),
            redis_url=stack.enter_context(redis_server()),
            blob_url=None,
            max_request_rate=100_000,
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help="By default, all.")
    chosen = parser.parse_args().cases or CASES
    if unknown := set(chosen) - set(CASES):
        parser.error(f"There is no case {unknown.pop()}. Choose from {', '.join(CASES)}.")
    with fresh_services() as fresh:
        figures = [figure for name in chosen for figure in CASES[name](fresh)]
    print("| figure | measured | target |\n| --- | --: | --- |")
    print("\n".join(figure.row() for figure in figures))
    return any(figure.missed for figure in figures)


if __name__ == "__main__":
    sys.exit(main())
