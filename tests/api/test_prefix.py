"""The API under a proxy's prefix. tests/api/web has the page and Swagger UI there."""

from contextlib import ExitStack

import httpx
import pytest

from lowtide.client import Client
from lowtide.store.keys import Keys
from lowtide.store.queue.claims import Claims
from tests.api.keyed import bearer, embedded_api
from tests.api.nginx import behind_nginx
from tests.api.serving import assert_problem
from tests.store.fixtures import INSPECTION, embedded_only


@pytest.mark.slow
def test_links_streams_and_the_client_stay_under_nginxs_prefix(tmp_path):
    (graph := tmp_path / "graph").write_bytes(bytes(2 << 20))  # Past nginx's default limit.
    with ExitStack() as stack:
        backends, direct = stack.enter_context(embedded_api(tmp_path / "data"))
        key, claims = Keys(backends.database).create("ada"), Claims(backends)
        url = stack.enter_context(behind_nginx(direct.base_url))
        api = stack.enter_context(httpx.Client(base_url=url, headers=bearer(key), trust_env=False))
        client = stack.enter_context(Client(url, api_key=key))

        job = client.submit(graph)
        with api.stream("GET", f"/v1/jobs/{job.id}/events") as stream:
            lines = stream.iter_lines()
            assert next(line for line in lines if '"queued"' in line)  # While the stream is open.
            claims.succeed(claims.claim_next(), INSPECTION, [graph])
            link = f"{url}/v1/jobs/{job.id}/artifacts/graph"
            assert link in "".join(lines)
        assert client.wait(job).artifacts == {"graph": link}
        [saved] = client.download(job, tmp_path / "out")
        assert saved.read_bytes() == api.get(link).content == graph.read_bytes()

        for reply in (
            api.post("/v1/tensors", files={"file": b"arrays"}),
            api.post("/v1/optimize", files={"graph": b"graph"}),
            api.post("/v1/sessions"),
            api.get("/v1/jobs/"),
        ):
            assert reply.headers["location"].startswith(f"{url}/v1/")
            assert api.get(reply.headers["location"]).is_success
        assert_problem(api.get("/nowhere"), 404, "listed at /lowtide/docs")
        assert_problem(api.get("/v1/jobs", headers=bearer("wrong")), 401, "unknown")
        assert api.get("/openapi.json").json()["servers"] == [{"url": "/lowtide"}]
        assert "servers" not in direct.get("/openapi.json").json()

        client.delete(job)
        assert api.get(f"/v1/graphs/{job.graph_id}").status_code == 404


@embedded_only
@pytest.mark.parametrize("prefix", ["lowtide", "//elsewhere", "/a'b", "/a, /b"])
def test_a_prefix_that_is_no_plain_path_is_refused(api, prefix):
    assert_problem(api.get("/docs", headers={"x-forwarded-prefix": prefix}), 422, "no plain path")
