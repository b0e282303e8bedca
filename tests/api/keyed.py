"""An API with keys, and the operations that its OpenAPI document lists."""

from contextlib import contextmanager

from lowtide.store.backends import open_backends
from lowtide.store.settings import Settings
from lowtide_migrations import migrate
from tests.api.serving import serving


def bearer(key):
    return {"authorization": f"Bearer {key}"}


@contextmanager
def embedded_api(folder, **settings):
    with open_backends(Settings(data_dir=folder, **settings)) as backends:
        migrate(backends.database)
        with serving(backends) as api:
            yield backends, api


def operations(api):
    paths = api.get("/openapi.json").json()["paths"]
    return [(method, path, spec) for path in paths for method, spec in paths[path].items()]
