import socket
from hashlib import sha256

import pytest

from lowtide.api.server import listen
from lowtide.client import Client, ServiceError
from lowtide.store.errors import BadSetting
from lowtide.store.keys import Keys
from tests.api.keyed import bearer, embedded_api, operations
from tests.api.serving import GRAPH, assert_problem, serving

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def keyless(tmp_path_factory):
    with embedded_api(tmp_path_factory.mktemp("data")) as (_, api):
        yield api


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    with embedded_api(tmp_path_factory.mktemp("data")) as (backends, api):
        (keys := Keys(backends.database)).create("first")
        yield keys, api


def test_a_key_and_its_revocation_hold_from_the_next_request(backends):
    keys = Keys(backends.database)
    with serving(backends) as api:
        job = api.post("/v1/optimize", files=GRAPH).json()
        key = keys.create("default")
        assert api.get("/v1/jobs").status_code == 401
        assert api.get(f"/v1/jobs/{job['id']}", headers=bearer(key)).status_code == 200
        keys.revoke(key)
        assert_problem(api.get("/v1/jobs", headers=bearer(key)), 401, "revoked")
    with serving(backends) as restarted:
        assert restarted.get("/v1/jobs").status_code == 401


def test_only_health_and_the_static_pages_are_open(keyed):
    _, api = keyed
    unknown = [("get", path, {"security": [{"key": []}]}) for path in ("/v1/x", "/health/x", "/x")]
    for method, path, spec in operations(api) + unknown:
        reply = api.request(method, path, content=b"{")
        if path in ("/health/live", "/health/ready"):
            assert (reply.status_code, spec["security"]) == (200, [])
        else:
            assert_problem(reply, 401, "lowtide keys create")
            assert reply.headers["www-authenticate"].startswith("Bearer")
            assert spec["security"] == [{"key": []}]
    assert api.get("/", follow_redirects=True).status_code == 200
    assert api.get("/static-offline-docs/swagger-ui.css").status_code == 200
    schemes = api.get("/openapi.json").json()["components"]["securitySchemes"]
    assert schemes["key"]["scheme"] == "bearer"


def test_the_refusal_comes_before_the_body(keyed):
    _, api = keyed
    with socket.create_connection((api.base_url.host, api.base_url.port), 60) as connection:
        connection.sendall(
            b"POST /v1/jobs HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\n"
            b"Content-Length: 99999999999\r\n\r\n"
        )
        assert connection.recv(12) == b"HTTP/1.1 401"


@pytest.mark.parametrize(
    ("header", "status"),
    [(b"bearer  KEY", 200), (b"Bearer KEY0", 401), (b"Basic KEY", 401), (b"Bearer \xff", 401)],
)
def test_a_key_is_sent_as_a_bearer_token(keyed, header, status):
    keys, api = keyed
    headers = {"authorization": header.replace(b"KEY", keys.create("ada").encode())}
    assert api.get("/v1/passes", headers=headers).status_code == status


@pytest.mark.parametrize(
    ("tenant", "operator", "statuses"),
    [("ada", False, [403, 200]), ("ada", True, [200, 200]), (None, True, [200, 403])],
)
def test_metrics_take_an_operator_and_jobs_take_a_tenant(keyed, tenant, operator, statuses):
    keys, api = keyed
    headers = bearer(keys.create(tenant, operator=operator))
    replies = [api.get(path, headers=headers) for path in ("/metrics", "/v1/jobs")]
    assert [reply.status_code for reply in replies] == statuses


def test_with_keys_any_host_and_origin_will_do(keyed):
    keys, api = keyed
    headers = bearer(keys.create("ada")) | {"host": "lowtide.test", "origin": "https://a.test"}
    assert api.post("/v1/sessions", headers=headers).status_code == 201


def test_the_client_takes_its_key_from_the_environment(keyed, tmp_path, monkeypatch):
    keys, api = keyed
    (graph := tmp_path / "graph").write_bytes(b"a graph")
    monkeypatch.setenv("LOWTIDE_API_KEY", keys.create("ada"))
    with Client(str(api.base_url)) as client:
        assert client.submit(graph).status == "queued"
    with Client(str(api.base_url), api_key="x") as client, pytest.raises(ServiceError, match="key"):
        client.submit(graph)


@pytest.mark.parametrize("path", ["/v1/jobs", "/metrics", "/docs", "/health/live"])
def test_with_no_keys_the_host_must_be_loopback(keyless, path):
    for host in ("localhost", "LOCALHOST:9", "127.0.0.1:8000", "[::1]:8000"):
        assert keyless.get(path, headers={"host": host}).status_code == 200
    for host in ("a.test", "localhost.a.test", "127.0.0.1.a.test", "localhost:1@a.test", ""):
        assert_problem(keyless.get(path, headers={"host": host}), 403, "Host")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 201),
        ({"origin": "http://localhost:8000", "sec-fetch-site": "same-origin"}, 201),
        ({"origin": "http://a.test"}, 403),
        ({"origin": "http://localhost:3000"}, 403),
        ({"origin": "null"}, 403),
        ({"sec-fetch-site": "cross-site"}, 403),
        ({"sec-fetch-site": "same-site"}, 403),
    ],
)
def test_with_no_keys_another_origin_may_not_write(keyless, headers, status):
    headers = headers | {"host": "localhost:8000"}
    assert keyless.post("/v1/graphs", files=GRAPH, headers=headers).status_code == status
    assert keyless.get("/v1/jobs", headers=headers).status_code == 200


@pytest.mark.parametrize("host", ["0.0.0.0", "", "0", "::"])
def test_with_no_keys_only_loopback_is_bound(host):
    with pytest.raises(BadSetting, match="lowtide keys create"):
        listen(host, 0)


def test_a_tenant_past_its_rate_waits_alone(tmp_path):
    with embedded_api(tmp_path, max_request_rate=1) as (backends, api):
        hasty, calm = (bearer(Keys(backends.database).create(name)) for name in ("ada", "bo"))
        replies = (api.get("/v1/passes", headers=hasty) for _ in range(100))
        refusal = next(reply for reply in replies if reply.status_code != 200)
        assert_problem(refusal, 429, "LOWTIDE_MAX_REQUEST_RATE")
        assert refusal.headers["retry-after"] == "1"
        assert api.get("/v1/passes", headers=calm).status_code == 200

        (graph := tmp_path / "graph").write_bytes(b"a graph")
        with Client(str(api.base_url), api_key=hasty["authorization"].split()[1]) as patient:
            assert patient.submit(graph).graph_id == sha256(b"a graph").hexdigest()
