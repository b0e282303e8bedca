"""Replies that are under way when their key is revoked."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from lowtide.contract.progress import Progress
from lowtide.store.jobs import Jobs
from lowtide.store.keys import Keys
from lowtide.store.queue.claims import Claims
from tests.api.keyed import bearer, embedded_api
from tests.api.serving import GRAPH, assert_problem

pytestmark = pytest.mark.slow


def test_revoking_a_key_ends_its_event_streams_and_its_waits(tmp_path, monkeypatch):
    with embedded_api(tmp_path) as (backends, api), ThreadPoolExecutor() as clients:
        keys, claims, admitted, get = Keys(backends.database), Claims(backends), Event(), Jobs.get
        api.headers.update(bearer(key := keys.create("ada")))
        url = api.post("/v1/optimize", files=GRAPH).headers["location"]
        monkeypatch.setattr(Jobs, "get", lambda *given: admitted.set() or get(*given))
        wait = clients.submit(api.get, url, headers={"prefer": "wait=600"})
        assert admitted.wait(60)
        with api.stream("GET", f"{url}/events") as stream:
            lines = stream.iter_lines()
            assert next(lines) == "event: status"
            keys.revoke(key)
            claims.report(claims.claim_next(), Progress(stage="read"))
            assert not [line for line in lines if line.startswith("event:")]
        assert_problem(wait.result(), 401, "revoked")
