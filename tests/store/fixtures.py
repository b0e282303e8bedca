"""Fixtures that run a test twice: embedded, and on Postgres and Redis."""

import asyncio
from contextlib import ExitStack, contextmanager

import pytest

from lowtide.contract.results import Inspection
from lowtide.store.backends import open_backends
from lowtide.store.settings import Settings
from lowtide.store.uploads import Uploads
from lowtide_migrations import migrate
from tests.store.servers import postgres_server, redis_server

INSPECTION = Inspection(
    kind="buffers",
    graph_hash="",
    steps=1,
    buffers=1,
    peak_bytes=8,
    floor_bytes=8,
    profile_bytes=[8],
)

embedded_only = pytest.mark.parametrize("fresh_settings", ["embedded"], indirect=True)


@pytest.fixture(
    scope="session", params=["embedded", pytest.param("postgres-redis", marks=pytest.mark.slow)]
)
def fresh_settings(request, tmp_path_factory):
    """A context manager that gives the settings of a service with no state yet."""
    with ExitStack() as stack:
        external = request.param != "embedded"
        new_database = stack.enter_context(postgres_server()) if external else lambda: None

        @contextmanager
        def fresh():
            with ExitStack() as own:
                yield Settings(
                    data_dir=tmp_path_factory.mktemp("data"),
                    database_url=new_database(),
                    redis_url=own.enter_context(redis_server()) if external else None,
                    blob_url=None,
                )

        yield fresh


@pytest.fixture
def settings(fresh_settings):
    with fresh_settings() as settings:
        yield settings


@pytest.fixture
def backends(settings):
    with open_backends(settings) as backends:
        migrate(backends.database)
        yield backends


def upload(backends, content=b"a graph", tenant="default", kind="graph", hold=None):
    async def chunks():
        yield content

    uploads = Uploads(backends, tenant)
    return uploads.keep(asyncio.run(uploads.receive(kind, "graph.bin", chunks())), hold).id


def blob_files(settings):
    return [path for path in (settings.data_dir / "blobs").rglob("*") if path.is_file()]
