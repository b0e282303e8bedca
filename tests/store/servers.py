"""Real Postgres, PgBouncer and Redis servers, on loopback and in folders of their own."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit
from uuid import uuid4

import psutil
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


class Server:
    """Keeps its port and its files when it is stopped and started."""

    def __init__(self, url, command, probe, stop_signal, **keywords):
        self.url, self._command, self._probe = url, list(map(str, command)), probe
        self._stop_signal, self._keywords = stop_signal, keywords

    def __enter__(self):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self._process = psutil.Popen(self._command, **quiet, **self._keywords)
        try:
            eventually(self._probe, 60, ignoring=(psycopg.OperationalError, redis.RedisError))
        except BaseException:
            self._process.kill()
            raise
        return self

    def __exit__(self, *_):
        self._process.send_signal(self._stop_signal)
        self._process.wait()

    @contextmanager
    def stopped(self):
        self.__exit__()
        try:
            yield
        finally:
            self.__enter__()

    @contextmanager
    def frozen(self):
        with frozen(self._process), frozen(*self._process.children()):
            yield


@contextmanager
def frozen(*processes):
    _signal_all(processes, signal.SIGSTOP)
    try:
        yield
    finally:
        _signal_all(processes, signal.SIGCONT)


def kill(*processes):
    _signal_all(processes, signal.SIGKILL)


@contextmanager
def start_postgres():
    folders = sorted(Path("/usr/lib/postgresql").glob("*/bin"))
    programs = _program("initdb", *folders).resolve().parent
    # Postgres refuses to run as root.
    user, port = "nobody" if os.geteuid() == 0 else None, free_port()
    with tempfile.TemporaryDirectory(prefix="lowtide-postgres-") as folder:
        if user:
            shutil.chown(folder, user)
        initdb = [programs / "initdb", "-ND", folder, "-Utest", "-Atrust", "-EUTF8"]
        subprocess.run(initdb, user=user, cwd=folder, check=True, capture_output=True)
        command = [programs / "postgres", "-D", folder, "-h", "127.0.0.1", "-p", port, "-Fk", ""]
        url = f"postgresql://test@127.0.0.1:{port}"
        probe = partial(_execute, url, "SELECT 1")
        with Server(url, command, probe, signal.SIGINT, user=user, cwd=folder) as server:
            yield server


def new_database(postgres):
    """The URL of an empty one."""
    name = f"test_{uuid4().hex}"
    _execute(postgres.url, f"CREATE DATABASE {name}")
    return f"{postgres.url}/{name}"


@contextmanager
def start_pgbouncer(postgres, pool_size):
    """In transaction mode."""
    program, port = _program("pgbouncer", "/usr/sbin"), free_port()
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="lowtide-pgbouncer-") as folder:
        if user:
            shutil.chown(folder, user)
        Path(folder, "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={urlsplit(postgres.url).port} user=test\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = any\npool_mode = transaction\ndefault_pool_size = {pool_size}\n"
        )
        url = f"postgresql://test@127.0.0.1:{port}"
        command, probe = [program, "pgbouncer.ini"], partial(_execute, url, "SELECT 1")
        with Server(url, command, probe, signal.SIGKILL, user=user, cwd=folder) as server:
            yield server


@contextmanager
def start_redis():
    program, port = _program("redis-server"), free_port()
    command = [program, "--bind", "127.0.0.1", "--port", port, "--save", ""]
    url = f"redis://127.0.0.1:{port}/0"
    with (
        tempfile.TemporaryDirectory() as folder,
        redis.Redis.from_url(url) as client,
        Server(url, command, client.ping, signal.SIGTERM, cwd=folder) as server,
    ):
        yield server


@contextmanager
def postgres_server():
    """Yields a function that makes an empty database and returns its URL."""
    with start_postgres() as server:
        yield partial(new_database, server)


@contextmanager
def redis_server():
    """Yields its URL."""
    with start_redis() as server:
        yield server.url


def _execute(url, statement):
    with psycopg.connect(f"{url}/postgres", autocommit=True) as connection:
        return connection.execute(statement).statusmessage


def _signal_all(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def _program(name, *folders):
    places = os.pathsep.join([*map(str, reversed(folders)), os.environ["PATH"]])
    if not (path := shutil.which(name, path=places)):
        pytest.skip(f"{name} is not installed")
    return Path(path)
