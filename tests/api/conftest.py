import pytest

from lowtide.store.backends import open_backends
from lowtide_migrations import migrate
from tests.api.serving import serving
from tests.store.fixtures import backends, fresh_settings, settings  # noqa: F401

# ruff: noqa: F811


@pytest.fixture(scope="module")
def shared(fresh_settings):
    with fresh_settings() as settings, open_backends(settings) as backends:
        migrate(backends.database)
        yield backends


@pytest.fixture(scope="module")
def api(shared):
    with serving(shared) as client:
        yield client
