"""A webhook receiver on loopback. Its path lists the statuses that it answers with in turn."""

import threading
from collections import defaultdict
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass(frozen=True)
class Post:
    headers: dict
    body: bytes


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        posts = self.server.posts[self.path]
        posts.append(Post(dict(self.headers), body))
        answers = self.path.strip("/").split("/")
        answer = answers[min(len(posts), len(answers)) - 1]
        with suppress(OSError):
            if answer == "drip":
                self.wfile.write(b"HTTP/1.1 200 ")
                while not self.server.closing.wait(0.1):
                    self.wfile.write(b".")
            else:
                self.send_response(int(answer))
                self.send_header("location", "/200")
                self.end_headers()

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 128  # Or a busy machine resets some of a burst's connections.


@contextmanager
def receiver():
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.posts, server.closing = defaultdict(list), threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
