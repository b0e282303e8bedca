"""How fast one service answers, and how little a large file makes it grow."""

import hashlib
import json
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPConnection

import psutil

from benchmarks.probes.records import Figure
from benchmarks.probes.service.servers import Fresh, bare_server, keyed_service
from benchmarks.probes.service.work import TINY_MODEL, cost_graph, uncached
from benchmarks.suite import MIB
from benchmarks.timing import in_turns, seconds
from tests.service.running import BUFFERS

_ROUNDS = 1000
_CLIENTS = 4
_HITS_EACH = 400
_TRANSFER_BYTES = 2048 * MIB


def hits(fresh: Fresh) -> Iterator[Figure]:
    with keyed_service(settings := fresh()) as service, bare_server(settings) as bare_port:
        work = json.dumps({"graph_id": service.optimize(cost_graph(8))["graph_id"]}).encode()
        headers = {"authorization": service.api.headers["authorization"]}
        headers["content-type"] = "application/json"
        ours, bare = (
            partial(_poster, port, work, headers) for port in (service.api.base_url.port, bare_port)
        )
        with ours() as hit, bare() as insert:
            assert json.loads(hit())["cached"]
            our_time, bare_time = in_turns([hit, insert], _ROUNDS, warm_ups=_ROUNDS // 5)

        def send_many(count: int) -> None:
            with ours() as hit:
                for _ in range(count):
                    hit()

        with ThreadPoolExecutor(_CLIENTS) as clients:
            all_seconds = seconds(lambda: list(clients.map(send_many, [_HITS_EACH] * _CLIENTS)))
    rate = _CLIENTS * _HITS_EACH / all_seconds
    yield Figure(f"cache hits a second, from {_CLIENTS} clients", rate, digits=0, at_least=200)
    ratio = our_time.median_seconds / bare_time.median_seconds
    yield Figure(
        "a hit's time over a bare FastAPI route's, which does one insert",
        ratio,
        digits=1,
        at_most=3,
    )


def small(fresh: Fresh) -> Iterator[Figure]:
    graphs = {
        "3 buffers": (BUFFERS, 10),
        "a cost graph of 17 nodes": (cost_graph(8), 10),
        "an ONNX model of 3 nodes": (TINY_MODEL, 3),
    }
    with keyed_service(fresh()) as service:
        service.optimize(BUFFERS)
        for name, (graph, count) in graphs.items():
            [job] = in_turns([partial(uncached, service, graph)], count)
            yield Figure(f"{name}, s", job.median_seconds, at_most=0.5, worst=job.most_seconds)


def transfer(fresh: Fresh) -> Iterator[Figure]:
    """The upload is put in an artifact's place, since only artifacts can be downloaded."""
    with keyed_service(settings := fresh()) as service, tempfile.TemporaryFile() as file:
        url = service.optimize(BUFFERS)["artifacts"]["plan.csv"]
        file.truncate(_TRANSFER_BYTES)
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

        grown = _peak_bytes(service.process, there_and_back) - before
    yield Figure(
        "growth of the API over 2 GiB up and down, MiB", grown / MIB, digits=0, at_most=100
    )


def _peak_bytes(process: psutil.Process, action: Callable[[], None]) -> int:
    with ThreadPoolExecutor(1) as pool:
        acting, peak = pool.submit(action), 0
        while not acting.done():
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.005)
        acting.result()
    return peak


@contextmanager
def _poster(port: int, body: bytes, headers: Mapping[str, str]) -> Iterator[Callable[[], bytes]]:
    """A heavier client would add its own time to both sides of a ratio."""

    def post() -> bytes:
        connection.request("POST", "/v1/jobs", body, headers)
        reply = connection.getresponse()
        assert reply.status == 200, reply.read()
        return reply.read()

    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        yield post
