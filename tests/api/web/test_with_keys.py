"""The page and Swagger UI, on a `lowtide serve` that has keys and a worker."""

import io
import json
import os
import subprocess
import sys
from uuid import uuid4

import numpy as np
import onnx.parser
import pytest
from playwright.sync_api import expect

from lowtide.store.backends import open_backends
from lowtide.store.keys import Keys
from lowtide_migrations import migrate
from tests.api.keyed import bearer
from tests.api.nginx import behind_nginx
from tests.api.web.using import MARKUP, choose, drop, expect_status, press, shown_job, visit
from tests.browser import chromium, tab  # noqa: F401
from tests.programs import needs
from tests.service.running import BUFFERS, embedded, serve

pytestmark = pytest.mark.slow

HOSTILE = f"""it's "$(touch hit)" `touch hit`;type=a,b {MARKUP} é"""
DIMENSION = f"{HOSTILE} \\ \u2028 🌊"


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    settings = embedded(tmp_path_factory.mktemp("data"))
    with open_backends(settings) as backends:
        migrate(backends.database)
        keys = Keys(backends.database)
        keys.create("first")
        with serve(settings) as service:
            yield keys, service


@pytest.fixture
def key(started):
    """A new tenant's, whose history is empty."""
    return started[0].create(uuid4().hex)


@pytest.fixture
def service(started, key):
    started[1].api.headers.update(bearer(key))
    return started[1]


@pytest.fixture
def page(chromium, key):  # noqa: F811
    urls = []
    with tab(chromium, permissions=["clipboard-read", "clipboard-write"]) as page:
        page.on("request", lambda request: urls.append(request.url))
        yield page
    assert not [url for url in urls if key in url]


def enter(page, key):
    page.get_by_label("API key", exact=True).fill(key)
    page.keyboard.press("Enter")


def sign_in(page, service, key, address=""):
    page.goto(f"{service.api.base_url}/{address}")
    enter(page, key)


def dynamic_model():
    """Its first dimension has a hostile name, and its second has none."""
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 18]>
        tiny (float[N, ?] x) => (float[?, ?] y) { a = Sin(x)  y = Add(a, x) }""")
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = DIMENSION
    return model.SerializeToString()


def copied(page, language):
    press(page, f"Copy as {language}")
    expect(page.get_by_role("button", name=f"Copy as {language}")).to_have_text("Copied")
    return page.evaluate("navigator.clipboard.readText()")


@needs("curl")
def test_a_model_is_sized_optimized_and_repeated_as_code(page, service, key, tmp_path):
    sample = io.BytesIO()
    np.savez(sample, x=np.ones((4, 256), np.float32))
    files = {f"{HOSTILE}.onnx": dynamic_model(), f"-{HOSTILE}\\.npz": sample.getvalue()}
    uploads = []
    page.on("request", lambda request: "/graphs?" in request.url and uploads.append(request))
    sign_in(page, service, key)
    choose(page, *next(iter(files.items())))

    sizes = page.get_by_role("group", name="Dynamic dimensions").get_by_role("textbox")
    expect(sizes).to_have_count(2)
    assert page.locator("#size-fields .name").all_text_contents() == [DIMENSION, "x[1]"]
    press(page, "Optimize")
    expect(sizes.first).to_be_focused()

    sizes.first.fill("4")
    drop(page, dict([*files.items()][1:]))
    expect(page.locator("#findings .figure")).to_have_text("8.00 KiB")
    expect(sizes).to_have_value("4")
    page.get_by_label("Memory budget").fill("1 GiB")
    page.get_by_label("Max overhead").fill("25")
    page.get_by_label("Time limit").fill("2.5")
    page.get_by_label("Memory to lower").select_option("arena")
    page.get_by_label("Freeze shapes").check()
    page.get_by_text("Advanced", exact=True).click()
    page.get_by_label("More options").fill(json.dumps({"dims": {DIMENSION: 4}, "cores": 1}))
    press(page, "Optimize")
    expect_status(page, "Succeeded")

    job = shown_job(page, service.api)
    asked = {"budget": 1 << 30, "max_overhead": "25%", "time_limit": 2.5, "target": "arena"}
    asked |= {"memory": "activations"}
    asked |= {"freeze_shapes": True, "dims": {DIMENSION: 4}, "cores": 1}
    assert {name: job["options"][name] for name in asked} == asked
    assert len(uploads) == 1
    expect(page.get_by_role("heading", level=1)).to_have_text(f"{HOSTILE}.onnx")
    assert page.locator("main img").count() == 0

    page.locator("#job-code summary").click()
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    environment = os.environ | {"LOWTIDE_API_KEY": key, "no_proxy": "127.0.0.1"}
    for language, program in (("curl", "sh"), ("Python", sys.executable)):
        code = copied(page, language)
        assert key not in code
        subprocess.run([program, "-c", code], cwd=tmp_path, env=environment, check=True)
    jobs = service.api.get("/v1/jobs?type=optimize").json()["items"]
    assert [each["cached"] for each in jobs] == [True, True, False]
    assert {path.name for path in tmp_path.iterdir()} == {*files, "out"}

    for name, url in job["artifacts"].items():
        with page.expect_download() as download:
            visit(page, name)
        assert download.value.suggested_filename == name
        assert download.value.path().read_bytes() == service.api.get(url).content


def test_the_reports_scripts_run_out_of_reach_of_the_key(page, service, key):
    job = service.optimize(BUFFERS)
    probe = """<script>
        const refused = (reach) => { try { reach(); return false; } catch { return true; } };
        const reaches = [() => sessionStorage, () => localStorage, () => parent.document.title];
        window.probed = { origin, refused: reaches.map(refused) };
    </script>"""
    report = service.api.get(job["artifacts"]["report.html"]).text
    complaints = []
    page.on("console", lambda line: "Security Policy" in line.text and complaints.append(line.text))
    sign_in(page, service, key, f"#/jobs/{job['id']}")
    frame = page.frame_locator("iframe")
    expect(frame.get_by_role("heading", level=1)).to_contain_text("96 B")
    assert "<script" in report
    assert not complaints

    page.route("**/report.html", lambda route: route.fulfill(body=f"{probe}<h1>Probe</h1>"))
    visit(page, "Fill the window")
    expect(frame.get_by_role("heading")).to_have_text("Probe")
    probed = frame.locator("body").evaluate("() => window.probed")
    assert probed == {"origin": "null", "refused": [True] * 3}


def test_a_key_is_asked_for_kept_and_forgotten(page, service, key):
    dialog = page.get_by_role("dialog")
    stored = "JSON.stringify([{...sessionStorage}, {...localStorage}])"
    sign_in(page, service, "wrong", "#/history")
    expect(dialog).to_contain_text("unknown or revoked")
    press(dialog, "Not now")
    press(page, "Try again")
    enter(page, f" {key} ")
    expect(page.get_by_text("No jobs here")).to_be_visible()
    assert page.evaluate("localStorage.length") == 0

    page.reload()
    expect(page.get_by_text("No jobs here")).to_be_visible()
    press(page, "Forget key")
    expect(dialog).to_be_visible()
    assert key not in page.evaluate(stored)

    page.get_by_label("Remember it").check()
    enter(page, key)
    expect(page.get_by_text("No jobs here")).to_be_visible()
    other = page.context.new_page()
    other.goto(page.url)
    expect(other.get_by_text("No jobs here")).to_be_visible()


def test_a_refusal_goes_once_there_is_a_key(page, service, key):
    page.goto(str(service.api.base_url))
    press(page, "Not now")
    expect(page.get_by_text("Unauthorized")).to_be_visible()
    choose(page, "buffers.csv", BUFFERS)
    expect(page.get_by_role("dialog")).to_be_visible()
    enter(page, key)
    expect(page.get_by_text("uploaded", exact=False).first).to_be_visible()
    expect(page.get_by_text("Unauthorized")).to_have_count(0)


def test_a_job_that_lacked_sizes_leads_back_to_the_form(page, service, key):
    job = service.optimize(dynamic_model(), '{"budget": "50%", "seed": 7}')
    sign_in(page, service, key, f"#/jobs/{job['id']}")
    expect_status(page, "Failed")
    said = page.locator("#job-state p").text_content()
    assert DIMENSION in said
    assert said.endswith("x[1]. Give the sizes to optimize for, or add sample inputs.")
    visit(page, "Give the sizes")
    page.locator("#size-fields input").first.fill("2")
    page.get_by_label("x[1]").fill("128")
    expect(page.locator("#findings .figure")).to_have_text("2.00 KiB")
    expect(page.get_by_label("Memory budget")).to_have_value("50%")
    expect(page.get_by_label("Memory to lower")).to_have_value("activations")
    assert json.loads(page.get_by_label("More options").input_value()) == {"seed": 7}


@pytest.fixture
def prefixed(service):
    with behind_nginx(service.api.base_url) as url:
        yield url


def test_the_page_works_behind_nginx_while_the_worker_is_busy(page, service, key, prefixed):
    urls, search = [], service.start_endless_job()
    page.on("request", lambda request: urls.append(request.url))
    page.goto(prefixed)
    enter(page, key)
    choose(page, "buffers.csv", BUFFERS)
    expect(page.locator("#findings .figure")).to_have_text("96 B")
    press(page, "Optimize")
    expect_status(page, "Queued")
    service.api.post(f"/v1/jobs/{search['id']}/cancel").raise_for_status()
    expect_status(page, "Succeeded")
    expect(page.frame_locator("iframe").get_by_role("heading", level=1)).to_contain_text("96 B")
    with page.expect_download() as download:
        visit(page, "plan.json")
    assert json.loads(download.value.path().read_text())["arena_bytes"] == 96
    page.locator("#job-code summary").click()
    assert f"{prefixed}/v1/optimize" in copied(page, "curl")
    assert f'Client("{prefixed}")' in copied(page, "Python")
    assert all(url.startswith((prefixed, "blob:")) for url in urls)


def test_swagger_uis_own_steps_lead_to_a_file_behind_nginx(page, service, key, prefixed):
    page.goto(f"{prefixed}/docs")
    press(page, "Authorize")
    page.locator(".modal-ux input").fill(key)
    press(page, "Apply credentials")
    page.locator(".modal-ux .btn-done").click()
    operation = page.locator("#operations-optimize-optimize")
    operation.locator(".opblock-summary-control").click()
    file = {"name": "buffers.csv", "mimeType": "text/csv", "buffer": BUFFERS}
    operation.locator("input[type=file]").first.set_input_files(file)
    with page.expect_response("**/v1/optimize") as reply:
        press(operation, "Execute")
    assert reply.value.ok
    [job] = service.api.get("/v1/jobs").json()["items"]
    assert (job["webhook"], job["labels"], job["options"]["dims"]) == (None, {}, {})
    service.assert_succeeds(job, attempts=1)
    expect(operation.locator(".live-responses-table")).to_contain_text(f"{prefixed}/v1/jobs/")

    operation = page.locator("#operations-jobs-download_artifact")
    operation.locator(".opblock-summary-control").click()
    operation.get_by_placeholder("id").fill(job["id"])
    operation.get_by_placeholder("name").fill("plan.csv")
    press(operation, "Execute")
    with page.expect_download() as download:
        visit(operation, "Download file")
    plan = service.api.get(f"/v1/jobs/{job['id']}/artifacts/plan.csv")
    assert download.value.path().read_bytes() == plan.content
