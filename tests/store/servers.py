"""Real Postgres and Redis servers, on loopback and in folders of their own."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

import psycopg
import pytest
import redis


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def eventually(probe, seconds=180, ignoring=()):
    """The probe's first true answer. The deadline is only there to end a test that has failed."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            if answer := probe():
                return answer
        except ignoring:
            pass
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)


@contextmanager
def postgres_server():
    """Yields a function that makes an empty database and returns its URL."""
    programs = (
        _program("initdb", *sorted(Path("/usr/lib/postgresql").glob("*/bin"))).resolve().parent
    )
    # Postgres refuses to run as root.
    user, port = "nobody" if os.geteuid() == 0 else None, free_port()
    with tempfile.TemporaryDirectory(prefix="lowtide-postgres-") as folder:
        if user:
            shutil.chown(folder, user)
        initdb = [
            programs / "initdb",
            "-D",
            folder,
            "-U",
            "test",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "-N",
        ]
        subprocess.run(initdb, user=user, cwd=folder, check=True, capture_output=True)
        postgres = [programs / "postgres", "-D", folder, "-h", "127.0.0.1", "-p", port, "-Fk", ""]
        server_url = f"postgresql://test@127.0.0.1:{port}"

        def new_database():
            name = f"test_{uuid4().hex}"
            with psycopg.connect(f"{server_url}/postgres", autocommit=True) as connection:
                connection.execute(f"CREATE DATABASE {name}")
            return f"{server_url}/{name}"

        with _running(postgres, signal.SIGINT, user=user, cwd=folder):
            eventually(new_database, 60, ignoring=psycopg.OperationalError)
            yield new_database


@contextmanager
def redis_server():
    """Yields its URL."""
    program, port = _program("redis-server"), free_port()
    command = [program, "--bind", "127.0.0.1", "--port", port, "--save", ""]
    with tempfile.TemporaryDirectory() as folder, _running(command, signal.SIGTERM, cwd=folder):
        url = f"redis://127.0.0.1:{port}/0"
        with redis.Redis.from_url(url) as client:
            eventually(client.ping, 60, ignoring=redis.ConnectionError)
        yield url


def _program(name, *folders):
    places = os.pathsep.join([*map(str, reversed(folders)), os.environ["PATH"]])
    if not (path := shutil.which(name, path=places)):
        pytest.skip(f"{name} is not installed")
    return Path(path)


@contextmanager
def _running(command, stop_signal, **keywords):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, command)), **quiet, **keywords) as process:
        try:
            yield
        finally:
            process.send_signal(stop_signal)
