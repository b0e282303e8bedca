"""Walks the OpenAPI document, so a new route is held to the same rules."""

import pytest

from lowtide.contract.progress import Progress
from lowtide.store.caches.plans import Plans
from lowtide.store.keys import Keys
from lowtide.store.queue.claims import Claims
from tests.api.keyed import bearer, embedded_api, operations
from tests.api.serving import GRAPH
from tests.store.fixtures import INSPECTION

pytestmark = pytest.mark.slow

# Valid bodies, so that nothing but the owner is wrong with a request.
BODIES = {"export_session": {"outputs": ["y"]}, "optimize_session": {"outputs": ["y"]}}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with embedded_api(tmp_path_factory.mktemp("data")) as service:
        yield service


@pytest.fixture(scope="module")
def owner(service):
    return bearer(Keys(service[0].database).create("ada"))


@pytest.fixture(scope="module", params=[False, True], ids=["user", "operator"])
def stranger(request, service):
    keys = Keys(service[0].database)
    return bearer(keys.create(f"stranger-{request.param}", operator=request.param))


@pytest.fixture(scope="module")
def ids(service, owner, tmp_path_factory):
    """Of one of each thing that a tenant can own, by collection."""
    backends, api = service

    def made(collection, **sent):
        return api.post(f"/v1/{collection}", headers=owner, **sent).raise_for_status().json()["id"]

    ids = {"graphs": made("graphs", files=GRAPH), "sessions": made("sessions")}
    ids["tensors"] = made("tensors", files={"file": ("x.npz", b"arrays")})
    ids["jobs"] = made("jobs", json={"graph_id": ids["graphs"]})
    (artifact := tmp_path_factory.mktemp("output") / "plan.csv").write_text("a plan")
    claim = (claims := Claims(backends)).claim_next()
    claims.report(claim, Progress(stage="pack"))
    claims.succeed(claim, INSPECTION, [artifact])
    return ids


def test_every_route_that_names_a_thing_hides_it_from_other_tenants(service, ids, owner, stranger):
    _, api = service
    named = [operation for operation in operations(api) if "{" in operation[1]]
    assert len(named) >= 14
    # Reads come last, to show that the stranger's writes changed nothing.
    for method, path, spec in sorted(named, key=lambda operation: operation[0] == "get"):
        url = path.format(id=ids[path.split("/")[2]], name="plan.csv")
        body = BODIES.get(spec["operationId"], {}) if "requestBody" in spec else None
        assert api.request(method, url, json=body, headers=stranger).status_code == 404, url
        if method == "get":
            assert api.get(url, headers=owner).status_code == 200, url


def test_no_listing_shows_what_another_tenant_owns(service, ids, owner, stranger):
    _, api = service
    paths = [path for method, path, _ in operations(api) if method == "get" and "{" not in path]
    seen, own = ("".join(api.get(p, headers=h).text for p in paths) for h in (stranger, owner))
    assert ids["jobs"] in own
    assert ids["sessions"] in own
    assert not [thing for thing in ids.values() if thing in seen]


def test_no_job_can_use_what_another_tenant_owns(service, ids, stranger):
    _, api = service
    mine = api.post("/v1/graphs", files={"graph": ("g", b"mine")}, headers=stranger).json()["id"]
    session = api.post("/v1/sessions", headers=stranger).json()["id"]
    for path, body in (
        ("/v1/jobs", {"graph_id": ids["graphs"]}),
        ("/v1/jobs", {"graph_id": mine, "inputs_id": ids["tensors"]}),
        ("/v1/jobs", {"type": "run", "source_job_id": ids["jobs"]}),
        (f"/v1/sessions/{session}/evaluate", {"inputs_id": ids["tensors"]}),
    ):
        assert api.post(path, json=body, headers=stranger).status_code == 404, body


def test_results_and_plans_are_not_shared(service, ids, owner):
    backends, api = service
    twin = bearer(Keys(backends.database).create("twin"))
    own, other = (api.post("/v1/optimize", files=GRAPH, headers=h).json() for h in (owner, twin))
    assert own["graph_id"] == other["graph_id"] == ids["graphs"]
    assert (own["cached"], other["cached"], other["status"]) == (True, False, "queued")

    Plans(backends, "ada").put("structure", b"decisions")
    found = [Plans(backends, tenant).get("structure") for tenant in ("ada", "twin")]
    assert found == [b"decisions", None]
