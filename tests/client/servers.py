"""A real service to share within a module, and a proxy before it that fails on cue."""

from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import httpx
import pytest

from tests.service.running import embedded, serve


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Its address."""
    with serve(embedded(tmp_path_factory.mktemp("service"))) as service:
        yield str(service.api.base_url)


class Relay(BaseHTTPRequestHandler):
    """One request to the proxy. A fault answers it with these methods, and returns true."""

    def forward(self):
        headers = {name: value for name, value in self.headers.items() if name.lower() != "host"}
        return self.server.upstream.request(
            self.command, self.path, headers=headers, content=self.body
        )

    def answer(self, status, body=b"", headers=(), sent_bytes=None):
        self.send_response(status)
        for name, value in {"content-length": len(body), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(body[:sent_bytes])
        return True

    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.route = f"{self.command} {self.path}"
        self.server.seen.append(self)
        if not self.server.fault(self):
            reply = self.forward()
            kind = {"content-type": reply.headers.get("content-type", "text/plain")}
            self.answer(reply.status_code, reply.content, kind)

    do_POST = do_PUT = do_HEAD = do_DELETE = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def proxy(upstream="", fault=lambda request: False):
    """Its address, and the requests that it has seen."""
    with (
        httpx.Client(base_url=upstream, timeout=300, trust_env=False) as forwarder,
        ThreadingHTTPServer(("127.0.0.1", 0), Relay) as listener,
    ):
        listener.upstream, listener.fault, listener.seen = forwarder, fault, []
        Thread(target=listener.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{listener.server_port}", listener.seen
        finally:
            listener.shutdown()


def first(route_part, fault, times=1):
    """A fault that strikes only the first requests to a route."""
    strikes = iter(range(times, 0, -1))
    return lambda request: route_part in request.route and next(strikes, 0) and fault(request)
