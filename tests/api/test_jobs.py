"""Labels, keys, listings and events over HTTP. The test itself plays the worker."""

import json
from datetime import datetime, timedelta, timezone
from itertools import islice

import pytest

from lowtide.contract.progress import Progress
from lowtide.store.queue.claims import Claims
from tests.api.serving import assert_problem
from tests.store.fixtures import INSPECTION, upload


@pytest.fixture
def work(api, shared, request):
    """A graph of this test's own. No job is left queued."""
    yield {"graph_id": upload(shared, request.node.name.encode())}
    for job in listed(api, status="queued"):
        api.post(f"/v1/jobs/{job['id']}/cancel")


def listed(api, **query):
    while True:
        page = api.get("/v1/jobs", params=query | {"limit": 2}).raise_for_status().json()
        yield from page["items"]
        if not (cursor := page["next_cursor"]):
            return
        query["cursor"] = cursor


def events(lines):
    event = {}
    for line in lines:
        if line and not line.startswith(":"):
            event.update([line.split(": ", 1)])
        elif event:
            data = json.loads(event["data"])
            yield int(event["id"]), data.get("stage") or data["status"]
            event = {}


@pytest.mark.parametrize(
    ("labels", "words"),
    [
        ({"a=b": "c"}, "without ="),
        ({"": "c"}, "1 to 128"),
        ({"a": "\0"}, "printable"),
        ({"a": "x" * 257}, "256"),
        ({"a": 1}, "labels.a"),
        (dict.fromkeys(map(str, range(33)), ""), "32"),
        (["a"], "labels"),
    ],
)
def test_bad_labels_are_refused_in_both_forms(api, labels, words):
    assert_problem(api.post("/v1/jobs", json={"graph_id": "", "labels": labels}), 422, words)
    form = {"graph": b"x", "labels": (None, json.dumps(labels))}
    assert_problem(api.post("/v1/optimize", files=form), 422, words)


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("label=team", "name=value"),
        ("label=a=%00", "printable"),
        ("graph_id=%00", "graph_id"),
        ("created_after=0001-01-01T00:00:00%2B10:00", "years"),
        ("stauts=failed", "stauts"),
    ],
)
def test_a_bad_filter_is_refused(api, query, words):
    assert_problem(api.get(f"/v1/jobs?{query}"), 422, words)


def test_labels_are_no_part_of_the_work(api, shared, work):
    api.post("/v1/jobs", json=work | {"labels": {"run": "first"}})
    Claims(shared).succeed(Claims(shared).claim_next(), INSPECTION, [])
    hit = api.post("/v1/jobs", json=work | {"labels": {"run": "é=2"}}).json()
    assert (hit["cached"], hit["labels"]) == (True, {"run": "é=2"})
    assert list(listed(api, label="run=é=2")) == [hit]


def test_a_key_repeats_a_form_and_goes_with_its_job(api, work):
    def send(labels):
        form = {"graph": b"keyed", "labels": (None, json.dumps(labels))}
        return api.post("/v1/optimize", files=form, headers={"idempotency-key": "k"})

    first = send({"a": "1", "b": "2"}).json()
    assert send({"b": "2", "a": "1"}).json() == first
    assert_problem(send({"a": "1"}), 422, first["id"])
    api.post(f"/v1/jobs/{first['id']}/cancel")
    api.delete(f"/v1/jobs/{first['id']}")
    assert send({"a": "1"}).json()["labels"] == {"a": "1"}
    assert_problem(api.post("/v1/jobs", json=work, headers={"idempotency-key": ""}), 422, "key")


def test_filters_combine_and_pages_outlast_deletions(api, work):
    def submit(n):
        kind, labels = ["optimize", "inspect"][n % 2], {"third": str(n % 3), "half": str(n // 6)}
        return api.post("/v1/jobs", json=work | {"type": kind, "labels": labels}).json()

    def numbers(**query):
        return [ids.index(job["id"]) for job in listed(api, **work, **query)]

    jobs = [submit(n) for n in range(12)]
    ids, times = [job["id"] for job in jobs], [job["created_at"] for job in jobs]
    abroad = datetime.fromisoformat(times[9]).astimezone(timezone(timedelta(hours=-7)))
    assert numbers(type="inspect", label="third=0") == [9, 3]
    assert numbers(label=["third=1", "half=1"]) == [10, 7]
    assert numbers(label=["half=0", "half=1"]) == numbers(status="failed") == []
    assert numbers(created_after=times[4], created_before=abroad.isoformat()) == [8, 7, 6, 5]
    seen = []
    for job in listed(api, label="half=0"):
        seen.append(job["id"])
        api.post(f"/v1/jobs/{job['id']}/cancel")
        api.delete(f"/v1/jobs/{job['id']}").raise_for_status()
        submit(0)
    assert seen == ids[5::-1]


def test_a_stream_resumes_from_any_event_and_then_says_to_stop(api, shared, work):
    url, claims = api.post("/v1/jobs", json=work).headers["location"] + "/events", Claims(shared)

    def after(seen):
        return {"last-event-id": str(seen[-1][0])} if seen else {}

    def listen(count):
        with api.stream("GET", url, headers=after(live)) as reply:
            live.extend(islice(events(reply.iter_lines()), count))

    live = []
    listen(1)
    claims.report(claim := claims.claim_next(), Progress(stage="read"))
    listen(2)
    claims.release(claim)
    listen(1)
    claims.report(claim := claims.claim_next(), Progress(stage="pack"))
    listen(1)
    claims.succeed(claim, INSPECTION, [])
    listen(None)

    story = ["queued", "running", "read", "queued", "running", "pack", "succeeded"]
    assert [what for _, what in live] == story
    for count in range(len(live)):
        assert list(events(api.get(url, headers=after(live[:count])).iter_lines())) == live[count:]
    assert api.get(url, headers=after(live)).status_code == 204
    assert_problem(api.get(url, headers={"last-event-id": "x"}), 422, "last-event-id")
