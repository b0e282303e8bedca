"""The limit on a tenant's stored bytes."""

import http.client
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from lowtide.contract.jobs import JobRequest
from lowtide.store.caches.plans import Plans
from lowtide.store.errors import StorageFull
from tests.api.serving import MULTIPART, assert_problem, serving
from tests.store.fixtures import blob_files, embedded_only, upload
from tests.store.steps import (
    finish,
    with_settings,
)


@pytest.fixture
def small(backends):
    return with_settings(backends, max_stored_size=1000)


@embedded_only
def test_at_the_limit_only_new_bytes_are_refused(small):
    with serving(small) as api:

        def send(content):
            return api.post("/v1/graphs", files={"graph": content})

        first, second = (send(content).json() for content in (b"a" * 600, b"b" * 400))
        for content in (b"c", b"c" * 601):
            assert_problem(send(content), 413, "DELETE on /v1/graphs/{id}")
        assert send(b"a" * 600).json()["id"] == first["id"]
        assert upload(small, b"c" * 1000, tenant="other")
        assert len(blob_files(small.settings)) == 3

        page = api.get("/v1/graphs?limit=1").json()
        rest = api.get("/v1/graphs", params={"cursor": page["next_cursor"]}).json()
        assert sorted(item["size_bytes"] for item in page["items"] + rest["items"]) == [400, 600]
        api.delete(f"/v1/graphs/{second['id']}").raise_for_status()
        assert send(b"c").status_code == 201


@embedded_only
@pytest.mark.parametrize("route", ["/v1/graphs", "/v1/optimize"])
def test_a_declared_length_is_refused_before_the_body_is_sent(small, route):
    with serving(small) as api:
        address = api.base_url.host, api.base_url.port
        with closing(http.client.HTTPConnection(*address, timeout=60)) as connection:
            connection.request("POST", route, headers=MULTIPART | {"content-length": "9000000"})
            reply = connection.getresponse()
            assert (reply.status, b"storage-full" in reply.read()) == (413, True)


@embedded_only
def test_results_count_and_past_the_limit_only_cache_hits_are_served(small, tmp_path):
    (tmp_path / "made.bin").write_bytes(bytes(1000))
    work = {"graph_id": upload(small)}
    finish(small, JobRequest(**work), tmp_path / "made.bin")
    with serving(small) as api:
        assert api.post("/v1/jobs", json=work).json()["cached"]
        assert_problem(api.post("/v1/jobs", json=work | {"type": "inspect"}), 413, "of results")


def test_plans_count_but_give_way(small):
    plans = Plans(small, "default")
    plans.put("fits", bytes(600))
    plans.put("does not", bytes(600))
    assert (plans.get("fits"), plans.get("does not")) == (bytes(600), None)
    upload(small, bytes(600))
    assert plans.get("fits") is None


def test_racing_uploads_do_not_pass_the_limit_together(small):
    def send(number):
        with suppress(StorageFull):
            return upload(small, bytes([number]) * 300)

    with ThreadPoolExecutor(6) as pool:
        assert len(list(filter(None, pool.map(send, range(6))))) == 3
