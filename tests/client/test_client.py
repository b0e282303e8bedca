import json
import socket
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest

from lowtide.client import Client, ServiceError
from lowtide.contract.errors import BadOption
from lowtide.contract.options import Options
from lowtide.store.settings import Settings
from tests.service.running import BUFFERS, serve


@pytest.fixture
def graph(tmp_path):
    file = tmp_path / "buffers.csv"
    file.write_bytes(BUFFERS)
    return file


@contextmanager
def other_website(status):
    """Its address, and the headers of the requests that it gets."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append(self.headers)
            self.rfile.read(int(self.headers["content-length"]))
            self.send_response(status)
            self.end_headers()
            self.wfile.write(b"<html>Welcome</html>")

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()


@pytest.mark.slow
def test_results_and_problems_of_a_real_server(tmp_path, graph):
    with (
        serve(Settings(data_dir=tmp_path / "data")) as service,
        Client(str(service.api.base_url)) as client,
    ):
        job = client.wait(client.submit(graph, Options(alignment=128)))
        plan = json.loads(client.artifact(job, "plan.json"))
        assert {buffer["offset"] for buffer in plan["buffers"]} == {0, 128}

        with pytest.raises(ServiceError) as missing:
            client.artifact(job, "model.onnx")
        assert missing.value.problem().status == 404

        graph.write_text("id,lower,upper,size\na,0,2,many\n")
        with pytest.raises(ServiceError, match="many") as failed:
            client.wait(client.submit(graph))
        assert failed.value.problem().type == "urn:lowtide:bad-input"


@pytest.mark.parametrize("status", [200, 502])
def test_the_key_is_a_bearer_token_and_a_foreign_reply_is_named(graph, status):
    with (
        other_website(status) as (url, requests),
        Client(url, api_key="secret\n") as client,
        pytest.raises(ServiceError, match=f"answered {status}, but not as lowtide does"),
    ):
        client.submit(graph)
    assert requests[0]["authorization"] == "Bearer secret"


def test_a_server_that_is_down(graph):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        with Client(url) as client, pytest.raises(ServiceError, match="lowtide serve"):
            client.submit(graph)


@pytest.mark.parametrize("url", ["", "localhost:8000", "http://", "http://host:port"])
def test_a_malformed_address(url):
    with pytest.raises(BadOption, match="address"):
        Client(url)
