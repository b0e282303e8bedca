import threading

import pytest

from lowtide.store.blobs import Blobs
from tests.api.keyed import embedded_api
from tests.api.test_routes import assert_problem
from tests.store.servers import eventually


@pytest.mark.slow
def test_a_part_that_hangs_is_named_and_holds_one_thread(tmp_path, monkeypatch):
    thawed, calls = threading.Event(), []

    def hang(_):
        calls.append(None)
        thawed.wait(120)

    monkeypatch.setattr(Blobs, "check", lambda blobs: frozen and hang(blobs))
    monkeypatch.setattr("lowtide.api.readiness._PATIENCE_SECONDS", 0.2)
    frozen = False
    with embedded_api(tmp_path) as (_, api):
        frozen, wanted = True, {"database": "ok", "queue": "ok", "blobs": "timeout"}
        eventually(lambda: api.get("/health/ready").json()["checks"] == wanted, 60)
        assert_problem(api.get("/health/ready"), 503, "The blob store did not answer")
        assert len(calls) == 1
        thawed.set()
        eventually(lambda: api.get("/health/ready").is_success, 60)
