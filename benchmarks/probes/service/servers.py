"""Starts the service, and the servers around it, as the tests do."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

import pytest

from benchmarks.suite import Missing
from lowtide.store.settings import Settings
from tests.service.running import Service, environment, serve
from tests.store.servers import eventually, free_port, postgres_server, redis_server

Fresh = Callable[[], Settings]
"""Gives the settings of a service with no state yet."""


@contextmanager
def fresh_services() -> Iterator[Fresh]:
    try:
        with postgres_server() as new_database, ExitStack() as stack:
            yield lambda: Settings(
                data_dir=Path(stack.enter_context(TemporaryDirectory())),
                database_url=new_database(),
                redis_url=stack.enter_context(redis_server()),
                blob_url=None,
                max_request_rate=100_000,
            )
    except pytest.skip.Exception as absence:
        raise Missing(
            f"{absence}. Install Postgres and Redis, as with `apt install postgresql redis-server`."
        ) from None


@contextmanager
def keyed_service(settings: Settings, *flags: str) -> Iterator[Service]:
    """Its line for each request is written, as in production, but not shown."""
    with TemporaryFile() as log, serve(settings, *flags, log=log) as service:
        command = [sys.executable, "-m", "lowtide", "keys", "create", "bench"]
        made = subprocess.run(command, env=environment(settings), check=True, capture_output=True)
        service.api.headers["authorization"] = f"Bearer {made.stdout.decode().strip()}"
        yield service


@contextmanager
def bare_server(settings: Settings) -> Iterator[int]:
    """Yields its port."""
    command = [sys.executable, "-m", f"{__package__}.bare", str(port := free_port())]
    root = Path(__file__).parents[3]
    with subprocess.Popen(command, env=environment(settings), cwd=root) as process:
        try:
            probe = HTTPConnection("127.0.0.1", port)
            eventually(lambda: probe.connect() is None, ignoring=ConnectionError)
            probe.close()
            yield port
        finally:
            process.terminate()
