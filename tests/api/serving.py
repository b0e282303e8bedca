"""The API in this process, with no worker behind it."""

import threading
from contextlib import contextmanager

import httpx
from prometheus_client.parser import text_string_to_metric_families

from lowtide.api.server import address, listen, run_server

GRAPH = {"graph": ("model.onnx", b"some bytes")}
MULTIPART = {"content-type": "multipart/form-data; boundary=b"}


@contextmanager
def serving(backends):
    stop, listener = threading.Event(), listen("127.0.0.1", 0)
    with httpx.Client(base_url=address(listener), timeout=60, trust_env=False) as client:
        server = threading.Thread(target=run_server, args=(backends, listener, stop))
        server.start()
        try:
            yield client
        finally:
            stop.set()
            server.join()


def assert_problem(reply, status, words):
    assert reply.headers["content-type"] == "application/problem+json"
    assert reply.status_code == reply.json()["status"] == status
    assert words in reply.json()["detail"]


def scrape(api):
    """Each sample's value, by its name and the values of its labels."""
    text = api.get("/metrics").raise_for_status().text
    return {
        (sample.name.removeprefix("lowtide_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
