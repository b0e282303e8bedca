"""The page on a `lowtide serve` as it first starts: a worker, and no keys."""

import json
import re

import pytest
from playwright.sync_api import expect

from lowtide.contract.quantities import format_bytes
from tests.api.web.using import (
    MARKUP,
    PHONE,
    assert_fits,
    choose,
    expect_status,
    press,
    shown_job,
    tab_to,
    visit,
)
from tests.browser import chromium, tab  # noqa: F401
from tests.onnx_models import saved
from tests.pipeline.graphs import branches, training
from tests.pipeline.onnx.test_process import heavy
from tests.service.running import BUFFERS, embedded, serve

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with serve(embedded(tmp_path_factory.mktemp("data"))) as service:
        yield service


@pytest.fixture
def page(chromium, service):  # noqa: F811
    with tab(chromium, **PHONE) as page:
        page.goto(str(service.api.base_url))
        yield page


def test_by_keyboard_alone_on_a_narrow_screen(page, service, tmp_path):
    graph = tmp_path / f"{'a_long_name' * 12}.json"
    graph.write_text(json.dumps(branches()))
    tab_to(page, page.get_by_label("Model file"))
    with page.expect_file_chooser() as chooser:
        page.keyboard.press("Space")
    chooser.value.set_files(graph)
    expect(page.locator("#findings .figure")).to_have_text("257 KiB")
    expect(page.get_by_role("button", name="Remove")).to_be_focused()
    expect(page.get_by_label("Freeze shapes")).to_be_hidden()
    expect(page.get_by_label("Memory to lower")).to_be_hidden()
    assert_fits(page)

    tab_to(page, page.get_by_label("Memory budget"))
    page.keyboard.type("50 %")
    expect(page.locator("#budget-hint")).to_have_text(
        "129 KiB: 50% of the planned peak of 257 KiB."
    )
    page.keyboard.press("Enter")
    expect_status(page, "Succeeded")
    expect(page.get_by_role("heading", level=1)).to_be_focused()
    expect(page.locator("#announcer")).to_contain_text("257 KiB → 68.0 KiB")
    expect(page.get_by_text("Within the budget of 129 KiB")).to_be_visible()
    assert_fits(page)

    tab_to(page, page.get_by_role("link", name="plan.json"))
    gone = {"status": 404, "json": {"detail": "The file has expired."}}
    page.route("**/plan.json", lambda route: route.fulfill(**gone), times=1)
    page.keyboard.press("Enter")
    failure = page.locator(".downloads .notice")
    expect(failure).to_have_text("The download failedThe file has expired.")
    with page.expect_download() as download:
        page.keyboard.press("Enter")
    plan = service.api.get(shown_job(page, service.api)["artifacts"]["plan.json"])
    assert download.value.path().read_bytes() == plan.content
    expect(failure).to_have_count(0)
    assert shown_job(page, service.api)["options"]["memory"] == "activations"

    page.go_back()
    expect(page.get_by_label("Memory budget")).to_have_value("50 %")
    visit(page, "History")
    expect(page.get_by_role("listitem").filter(has_text=graph.name)).to_contain_text("3.8x less")
    assert_fits(page)


def test_a_missed_budget_is_no_success_and_its_advice_is_a_button(page, service):
    options = {"budget": "50%", "max_overhead": "1%", "iterations": 2000}
    first = service.optimize(json.dumps(training()).encode(), json.dumps(options))
    visit(page, "History")
    row = page.get_by_role("listitem").first
    expect(row.locator(".status")).to_have_text("Over budget")
    expect(row).to_contain_text(f"Budget {format_bytes(first['result']['budget_bytes'])} · 50%")
    row.get_by_role("link").click()
    expect_status(page, "Over budget")
    report = page.frame_locator("iframe").locator("#next")
    expect(report).to_contain_text("Allow more overhead")
    assert "--" not in page.locator("#job-state").inner_text() + report.inner_text()
    assert_fits(page)

    press(page, "Run again with max overhead")
    expect_status(page, "Succeeded")
    second = shown_job(page, service.api)
    changed = {name for name, old in first["options"].items() if second["options"][name] != old}
    assert (changed, second["result"]["budget_met"]) == ({"max_overhead"}, True)


def test_a_model_is_optimized_for_its_whole_process(page, service, tmp_path):
    page.get_by_label("Model file").set_input_files(saved(heavy(), tmp_path))
    press(page, "Optimize")
    expect_status(page, "Succeeded")
    job = shown_job(page, service.api)
    measured = job["result"]["measured"]
    allowed = format_bytes(measured["after"]["private_bytes"] + measured["idle_bytes"])
    expect(page.get_by_text(f"A container must allow {allowed}")).to_be_visible()
    names = page.get_by_role("table", name="Free alternatives").locator("td:first-child")
    expect(names).to_have_text([each["name"] for each in measured["free_alternatives"]])
    expect(page.get_by_text("model.onnx.data must stay beside model.onnx")).to_be_visible()
    expect(page.get_by_role("link", name="model.onnx.data")).to_be_visible()
    assert_fits(page)

    visit(page, "Change and run again")
    page.wait_for_url("**/#/")  # The form has taken the job's options.
    expect(page.locator("#findings .figure")).to_be_visible()
    expect(page.get_by_label("Memory to lower")).to_have_value("process")
    expect(page.get_by_label("More options")).to_have_value("")
    page.get_by_label("Memory to lower").select_option("Activations only")
    page.get_by_label("Portable").check()
    press(page, "Optimize")
    expect(page.get_by_text("Choose “The whole process”")).to_be_visible()
    assert shown_job(page, service.api)["options"]["portable"] is True
    expect(page.get_by_text("must stay beside")).to_be_hidden()
    expect(page.get_by_role("button", name="Run again with the whole process")).to_be_visible()


def test_a_running_job_shows_its_stages_and_can_be_canceled(page, service):
    job = service.start_endless_job()
    page.goto(f"{page.url}#/jobs/{job['id']}")
    expect(page.get_by_text("The file is an ONNX model.")).to_be_visible()
    expect_status(page, "Running")
    press(page, "Cancel")
    expect(page.get_by_text("This job was canceled.")).to_be_visible()
    assert service.job(job)["status"] == "canceled"


def test_what_is_wrong_with_a_file_or_an_option_is_said_in_text(page):
    choose(page, "buffers.csv", f"id,lower,upper,size\na,0,2,{MARKUP}\n".encode())
    expect(page.locator("#findings")).to_contain_text(re.compile("Bad input.*<img src=x"))
    page.get_by_label("Memory budget").fill(MARKUP)
    expect(page.locator("#budget-hint")).to_contain_text(f"'{MARKUP}' is no budget")
    press(page, "Optimize")
    expect(page.locator("#refusal")).to_contain_text(re.compile("<img src=x.*is no budget"))
    assert page.locator("main img").count() == 0

    page.get_by_text("Advanced", exact=True).click()
    page.get_by_label("More options").fill("{threads: 4")
    press(page, "Optimize")
    expect(page.get_by_label("More options")).to_be_focused()


def test_the_example_is_ready_to_optimize_and_takes_its_budget_with_it(page):
    press(page, "Try an attention layer")
    expect(page.locator("#findings .figure")).to_have_text("128 MiB")
    budget, reading = page.get_by_label("Memory budget"), page.locator("#budget-hint")
    expect(reading).to_contain_text(re.compile("measures first.*roughly 64.0 MiB"))
    press(page, "Remove attention.onnx")
    expect(budget).to_have_value("")

    page.get_by_label("Max overhead").fill("1")
    for typed, understood in [
        ("70", "Only 70 bytes"),
        ("2 GB", "1.86 GiB"),
        ("5 percent", "5% of"),
    ]:
        budget.fill(typed)
        expect(reading).to_contain_text(understood)
    expect(reading).to_contain_text("not known yet")
    expect(page.locator("#overhead-hint")).to_have_text("Up to 1% more latency.")
    choose(page, "buffers.csv", BUFFERS)
    expect(budget).to_have_value("5 percent")
