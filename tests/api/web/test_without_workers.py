"""The page on an API alone, where jobs stay queued: the history, and a server's bad days."""

import json
import re
import threading
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from lowtide.api.server import listen, run_server
from lowtide.contract.errors import BadInput
from lowtide.store.queue.claims import Claims
from tests.api.keyed import embedded_api
from tests.api.test_routes import serving
from tests.api.web.using import MARKUP, choose, drop, expect_status, press, shown_job, visit
from tests.browser import chromium, tab  # noqa: F401
from tests.store.servers import eventually

pytestmark = pytest.mark.slow


@pytest.fixture
def started(tmp_path):
    with embedded_api(tmp_path, max_upload_size=1 << 10) as started:
        yield started


@pytest.fixture
def api(started):
    return started[1]


@pytest.fixture
def page(chromium, api):  # noqa: F811
    with tab(chromium) as page:
        yield page


@contextmanager
def serving_again(backends, port):
    stop = threading.Event()
    server = threading.Thread(target=run_server, args=(backends, listen("127.0.0.1", port), stop))
    server.start()
    try:
        yield
    finally:
        stop.set()
        server.join()


def submitted(api, name):
    return api.post("/v1/optimize", files={"graph": (name, name.encode())}).json()


def test_the_history_is_paged_filtered_and_acted_on(page, api):
    names = [f"{number} {MARKUP}" for number in range(22)]
    oldest, *_ = [submitted(api, name) for name in names]
    rows = page.get_by_role("list", name="Jobs").get_by_role("link")
    page.goto(f"{api.base_url}/#/history")
    expect(rows).to_have_text(names[:1:-1])
    visit(page, "Older")
    expect(rows).to_have_text(names[1::-1])

    press(page, f"Cancel the job for {names[0]}")
    expect(rows.last).to_be_focused()
    page.get_by_label("Status").select_option("Canceled")
    expect(rows).to_have_text(names[:1])
    page.reload()
    rows.click()
    expect_status(page, "Canceled")
    page.go_back()

    press(page, "Delete the job")
    press(page, "Keep it")
    assert api.get(f"/v1/jobs/{oldest['id']}").is_success
    press(page, "Delete the job")
    press(page.get_by_role("dialog"), "Delete")
    expect(page.get_by_text("No jobs here")).to_be_visible()
    page.go_forward()
    expect(page.locator("#fault")).to_contain_text(
        api.get(f"/v1/jobs/{oldest['id']}").json()["detail"]
    )


def test_a_job_is_followed_across_a_restart(page, started):
    backends, api = started
    job = submitted(api, "graph")
    with serving(backends) as first:
        with page.expect_response("**/events"):
            page.goto(f"{first.base_url}/#/jobs/{job['id']}")
        expect_status(page, "Queued")
    expect(page.locator("#delay")).to_contain_text("not answering")
    api.post(f"/v1/jobs/{job['id']}/cancel").raise_for_status()
    with serving_again(backends, first.base_url.port):
        expect_status(page, "Canceled")
        expect(page.locator("#delay")).to_be_empty()


def test_a_job_is_followed_at_the_limit_of_waiters(chromium, tmp_path):  # noqa: F811
    with embedded_api(tmp_path, max_waiters=1) as (_, api), tab(chromium) as page:
        job = submitted(api, "graph")
        with api.stream("GET", f"/v1/jobs/{submitted(api, 'other')['id']}/events"):
            page.goto(f"{api.base_url}/#/jobs/{job['id']}")
            expect(page.locator("#delay")).to_contain_text("LOWTIDE_MAX_WAITERS")
            api.post(f"/v1/jobs/{job['id']}/cancel").raise_for_status()
            expect_status(page, "Canceled")
            expect(page.locator("#delay")).to_be_empty()


def test_a_submit_that_is_refused_or_unanswered_still_makes_one_job(page, api):
    def refuse(route):
        route.fulfill(status=429, json={"detail": "Slow down."}, headers={"retry-after": "0.1"})

    def lose_the_reply(route):
        route.fetch()
        route.abort()

    page.goto(f"{api.base_url}/#/?from={submitted(api, 'graph.csv')['id']}")
    expect(page.get_by_text("Waiting for a worker")).to_be_visible()
    [inspection] = api.get("/v1/jobs?type=inspect").json()["items"]
    with page.expect_response(lambda reply: reply.request.method == "DELETE"):
        api.post(f"/v1/jobs/{inspection['id']}/cancel")
    page.route("**/v1/jobs", lose_the_reply, times=1)
    page.route("**/v1/jobs", refuse, times=1)
    press(page, "Optimize")
    expect_status(page, "Queued")
    assert [job["type"] for job in api.get("/v1/jobs").json()["items"]] == ["optimize"] * 2


def test_a_reload_leaves_no_inspection_behind(page, api):
    def inspections():
        return [job["status"] for job in api.get("/v1/jobs?type=inspect").json()["items"]]

    page.goto(str(api.base_url))
    choose(page, "graph", b"graph")
    expect(page.get_by_text("Waiting for a worker")).to_be_visible()
    other = page.context.new_page()
    other.goto(f"{api.base_url}/#/history")
    expect(other.get_by_text("No jobs here")).to_be_visible()
    assert inspections() == ["queued"]

    page.context.unroute_all()  # Playwright drops what it has intercepted from a page that leaves.
    page.reload()
    eventually(lambda: inspections() != ["queued"])
    visit(page, "History")
    expect(page.get_by_text("No jobs here")).to_be_visible()
    eventually(lambda: not inspections())


def test_files_that_cannot_be_taken_are_explained(page, api):
    page.goto(str(api.base_url))
    alert = page.locator("#graph-slot").get_by_role("alert")
    drop(page, {"model.onnx": b"graph", "my weights.data": b"weights"})
    expect(alert).to_contain_text("zip -0 model.zip model.onnx 'my weights.data'")
    choose(page, "empty.onnx", b"")
    expect(alert).to_contain_text("is empty")
    choose(page, "large.onnx", bytes(100 << 10))
    expect(alert).to_contain_text("1.00 KiB")


def test_the_objective_gives_way_to_advanced_options(page, api):
    page.goto(str(api.base_url))
    page.get_by_text("Advanced", exact=True).click()
    page.locator("#draft-code summary").click()
    objective, code = page.get_by_label("Memory to lower"), page.get_by_role("figure", name="curl")
    expect(objective).to_have_value("process")
    for selected, advanced, sent, is_overruled in [
        ("process", {}, {"memory": "process"}, False),
        ("process", {"stages": 1}, {"memory": "process"}, False),
        ("process", {"stages": 2}, {"stages": 2}, True),
        ("process", {"target": "arena"}, {"target": "arena"}, True),
        ("process", {"memory": "activations", "seed": 1}, {"seed": 1}, True),
        ("arena", {"stages": 2}, {"target": "arena", "stages": 2}, False),
        ("arena", {"memory": "process"}, {"memory": "process"}, True),
    ]:
        objective.select_option(selected)
        page.get_by_label("More options").fill(json.dumps(advanced))
        expect(code).to_contain_text(f"options={json.dumps(sent)}")
        assert ("overrule" in page.locator("#objective-hint").text_content()) == is_overruled


def test_a_file_stays_as_long_as_a_form_or_a_job_has_it(page, api):
    def stored():
        """Without the form's own inspections, which no worker ends here."""
        for job in api.get("/v1/jobs?type=inspect").json()["items"]:
            api.post(f"/v1/jobs/{job['id']}/cancel")
        lists = (api.get(f"/v1/{each}").json()["items"] for each in ("graphs", "tensors"))
        return [(each["name"], each["jobs"], each["held"]) for items in lists for each in items]

    def expect_stored(*uploads):
        """Playwright lets the page's requests through only while it is being called."""
        eventually(lambda: page.evaluate("true") and stored() == list(uploads), 30)

    page.goto(str(api.base_url))
    choose(page, "wrong.csv", b"wrong")
    expect_stored(("wrong.csv", 0, True))
    press(page, "Remove wrong.csv")
    expect_stored()

    drop(page, {"right.csv": b"right", "x.npz": b"arrays"})
    press(page, "Optimize")
    expect_status(page, "Queued")
    expect_stored(("right.csv", 1, False), ("x.npz", 1, False))
    other = page.context.new_page()
    other.goto(str(api.base_url))
    choose(other, "right.csv", b"right")
    expect_stored(("right.csv", 1, True), ("x.npz", 1, False))

    page.bring_to_front()  # Behind another tab, it draws one frame a second.
    press(page, "Cancel")
    press(page, "Delete the job")
    expect(page.get_by_role("dialog")).to_contain_text("The upload x.npz goes too")
    press(page.get_by_role("dialog"), "Delete")
    expect_stored(("right.csv", 0, True))
    visit(page, "Uploads")
    expect(page.get_by_role("listitem")).to_have_text(re.compile("right.csv.*On a form5 B"))
    press(page, "Delete the upload right.csv")
    press(page.get_by_role("dialog"), "Delete")
    expect(page.get_by_text("no uploads of yours")).to_be_visible()
    visit(page, "New job")
    expect(page.get_by_role("button", name="Remove")).to_have_count(0)
    assert stored() == []

    other.bring_to_front()
    press(other, "Optimize")  # It still has the file, and sends it again.
    expect_status(other, "Queued")
    visit(other, "New job")
    with other.expect_request("**/v1/jobs") as sent:
        drop(other, {"left.npz": b"left behind"})
    sent.value.response()  # The form has both files, and is inspecting them.
    expect_stored(("right.csv", 1, True), ("left.npz", 0, True))
    page.context.unroute_all()  # Playwright drops what it has intercepted from a page that leaves.
    other.reload()
    expect_stored(("right.csv", 1, False))


def test_no_model_is_submitted_before_a_worker_has_said_which_sizes_it_lacks(page, started):
    backends, api = started
    page.clock.install()
    page.goto(str(api.base_url))
    choose(page, "model.onnx", b"dynamic")
    expect(page.get_by_text("Waiting for a worker")).to_be_visible()
    press(page, "Optimize")
    page.clock.run_for(20_000)
    lack = BadInput("x is dynamic.").problem().model_copy(update={"dimensions": ["batch"]})
    Claims(backends).fail(Claims(backends).claim_quick(), lack)
    expect(page.get_by_label("batch")).to_be_focused()
    assert api.get("/v1/jobs?type=optimize").json()["items"] == []
    page.keyboard.type("8\n")
    expect_status(page, "Queued")
    assert shown_job(page, api)["options"]["dims"] == {"batch": 8}
