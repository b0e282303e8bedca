import threading

import pytest

from lowtide.store.backends import open_backends
from lowtide.store.settings import Settings
from lowtide_migrations import migrate
from tests.api.serving import assert_problem, serving
from tests.store.servers import eventually


@pytest.mark.slow
def test_a_part_that_hangs_is_named_and_holds_one_thread(tmp_path, monkeypatch):
    thawed, calls = threading.Event(), []

    def hang():
        calls.append(None)
        thawed.wait(120)

    monkeypatch.setattr("lowtide.api.readiness._PATIENCE_SECONDS", 0.2)
    with open_backends(Settings(data_dir=tmp_path)) as backends:
        migrate(backends.database)
        monkeypatch.setattr(backends.blobs, "check", hang)
        with serving(backends) as api:
            wanted = {"database": "ok", "queue": "ok", "blobs": "timeout"}
            eventually(lambda: api.get("/health/ready").json()["checks"] == wanted, 60)
            assert_problem(api.get("/health/ready"), 503, "The blob store did not answer")
            assert len(calls) == 1
            thawed.set()
            eventually(lambda: api.get("/health/ready").is_success, 60)
