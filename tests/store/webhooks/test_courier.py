"""Deliveries to a receiver on loopback, verified by the specification's own library."""

import json
from ipaddress import ip_address

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from lowtide.contract.errors import BadInput
from lowtide.contract.jobs import JobRequest
from lowtide.store.queue.claims import Claims
from lowtide.store.tables import DeliveryRow
from lowtide.store.webhooks.courier import Courier
from lowtide.store.webhooks.deliveries import Deliveries
from lowtide.store.webhooks.guard import Guard
from lowtide.store.webhooks.sending import Sender
from lowtide.store.webhooks.signing import Signer
from lowtide_workers.upkeep import upkeep
from tests.api.serving import assert_problem, serving
from tests.store.fixtures import INSPECTION, embedded_only, upload
from tests.store.servers import eventually
from tests.store.steps import (
    count,
    jobs_of,
    with_settings,
)
from tests.store.webhooks.receiver import receiver


@pytest.fixture
def hooks():
    with receiver() as server:
        yield server


@pytest.fixture
def allowed(backends):
    return with_settings(backends, webhook_allow="127.0.0.1")


def courier(backends, listed="127.0.0.1"):
    sender = Sender(Guard(listed), lambda host: [ip_address(host)], seconds=300)
    return Courier(backends.database, Deliveries(backends.database, (0, 0)), sender)


def submit(backends, url, graph=b"a graph"):
    return jobs_of(backends).submit(JobRequest(graph_id=upload(backends, graph), webhook=url))


def canceled(backends, url):
    return jobs_of(backends).cancel(submit(backends, url).id)


def dispatch_until(condition, *couriers):
    eventually(lambda: [each.dispatch() for each in couriers] and condition())


def test_every_ending_is_told_once_though_no_courier_ran_at_the_time(allowed, hooks):
    jobs, claims, url = jobs_of(allowed), Claims(allowed), f"{hooks.url}/204"
    failed = submit(allowed, url)
    claims.fail(claims.claim_next(), BadInput("No.").problem())
    stopped, deleted = canceled(allowed, url), canceled(allowed, url)
    jobs.delete(deleted.id)
    silent, twin = submit(allowed, None), submit(allowed, url)
    claims.succeed(claims.claim_next(), INSPECTION, [])
    hit, waiting = submit(allowed, url), submit(allowed, url, b"another")
    dispatch_until(lambda: count(allowed, DeliveryRow) == 0, courier(allowed), courier(allowed))

    verifier = Webhook(Signer(allowed.database, "default").secret().secret)
    told = [verifier.verify(post.body, post.headers) for post in hooks.posts["/204"]]
    assert [message["version"] for message in told] == [1] * 5
    assert {message["data"]["id"]: message["type"] for message in told} == {
        failed.id: "job.failed",
        stopped.id: "job.canceled",
        deleted.id: "job.canceled",
        twin.id: "job.succeeded",
        hit.id: "job.succeeded",
    }
    assert hit.cached
    assert jobs.get(hit.id).delivery.status == "delivered"
    assert jobs.get(silent.id).delivery is jobs.get(waiting.id).delivery is None


@pytest.mark.slow
def test_retries_keep_one_id_and_a_slow_receiver_holds_up_no_other(allowed, hooks):
    for _ in range(20):
        canceled(allowed, f"{hooks.url}/drip")
    expected = {
        "/500/302/200": ("delivered", 3, None),
        "/503": ("failed", 3, "The receiver answered 503."),
        "/410": ("failed", 1, "The receiver answered 410."),
    }
    jobs = {path: canceled(allowed, hooks.url + path) for path in expected}
    dispatch_until(lambda: count(allowed, DeliveryRow) == 20, courier(allowed))
    for path, job in jobs.items():
        state = jobs_of(allowed).get(job.id).delivery
        assert (state.status, state.attempts, state.error) == expected[path]
        sent_ids = [post.headers["webhook-id"] for post in hooks.posts[path]]
        assert sent_ids == [state.id] * state.attempts
    assert len(hooks.posts["/drip"]) <= 16


@embedded_only
def test_an_attempt_that_dies_with_its_process_is_made_again(allowed, hooks):
    job, dying = (
        canceled(allowed, f"{hooks.url}/200"),
        Deliveries(allowed.database, lease_seconds=0),
    )
    dying.collect()
    assert dying.claim()
    dispatch_until(lambda: count(allowed, DeliveryRow) == 0, courier(allowed))
    assert (jobs_of(allowed).get(job.id).delivery.attempts, len(hooks.posts["/200"])) == (2, 1)


@embedded_only
def test_the_list_holds_when_sending_too(allowed, hooks):
    job = canceled(allowed, f"{hooks.url}/200")
    dispatch_until(lambda: count(allowed, DeliveryRow) == 0, courier(allowed, listed=""))
    assert "LOWTIDE_WEBHOOK_ALLOW" in jobs_of(allowed).get(job.id).delivery.error
    assert not hooks.posts


@pytest.mark.slow
@embedded_only
def test_over_http_the_old_secret_signs_beside_a_rotated_one(allowed, hooks):
    with serving(allowed) as api, upkeep(allowed):
        oldest = api.get("/v1/webhooks/secret").json()
        assert oldest == api.get("/v1/webhooks/secret").json()
        old, new = (api.post("/v1/webhooks/secret/rotate").json() for _ in range(2))
        form = {"graph": ("graph.bin", b"bytes"), "webhook": (None, f"{hooks.url}/200")}
        job = api.post("/v1/optimize", files=form).json()
        refused = {"graph_id": job["graph_id"], "webhook": "http://127.0.0.2/"}
        assert_problem(api.post("/v1/jobs", json=refused), 422, "LOWTIDE_WEBHOOK_ALLOW")
        api.post(f"/v1/jobs/{job['id']}/cancel")
        [post] = eventually(lambda: hooks.posts["/200"])
        eventually(lambda: count(allowed, DeliveryRow) == 0)
    for secret in (old, new):
        assert Webhook(secret["secret"]).verify(post.body, post.headers) == json.loads(post.body)
    for secret in (oldest["secret"], Signer(allowed.database, "other").secret().secret):
        with pytest.raises(WebhookVerificationError):
            Webhook(secret).verify(post.body, post.headers)
