"""The page in Chromium. What the map shows is checked against plan.json."""

import html
import random
from itertools import combinations

import pytest
from playwright.sync_api import expect

from lowtide.report.page import render_page
from tests.browser import chromium, tab  # noqa: F401
from tests.pipeline.graphs import BUFFERS, training
from tests.report.jobs import MIB, planned_buffers, reported, wide_model, with_frontier

pytestmark = pytest.mark.slow

LEFT, TOP, BOTTOM = 64, 18, 22
HOSTILE = "</script><img src=x onerror=alert(1)>\u202e"


@pytest.fixture
def page(chromium):  # noqa: F811
    refusals = []
    with tab(chromium, viewport={"width": 1000, "height": 800}) as page:
        page.on("console", lambda message: refusals.append(message.text))
        yield page
    assert not refusals


def show(page, folder):
    page.goto((folder / "out/report.html").as_uri())
    expect(page.locator("#extent")).to_contain_text("Steps")


def point_at(page, across, up):
    page.locator("canvas").scroll_into_view_if_needed()
    box = page.locator("canvas").bounding_box()
    x = box["x"] + LEFT + across * (box["width"] - LEFT)
    y = box["y"] + TOP + (1 - up) * (box["height"] - TOP - BOTTOM)
    page.mouse.move(x, y)
    return x, y


def test_hovering_tells_each_buffer_and_the_view_zooms_pans_and_resets(page, tmp_path):
    reported(tmp_path, BUFFERS.replace("\nc,", f"\n{HOSTILE},"))
    show(page, tmp_path)
    for each in planned_buffers(tmp_path):
        x, y = point_at(page, (each["lower"] + 1) / 4, (each["offset"] + each["size"] / 2) / 500)
        expect(page.locator("#tip div").first).to_have_text(each["id"].replace("\u202e", r"\u202e"))
        lifetime = f"steps {each['lower']} to {each['upper'] - 1}"
        expect(page.locator("#tip")).to_contain_text(
            f"({each['size']} bytes){lifetime}offset {each['offset']}"
        )
    extent = page.locator("#extent")
    page.get_by_label("Zoom in").click()
    expect(extent).to_contain_text("offsets 125 B to 375 B")
    x, y = point_at(page, 0.5, 0.9)
    page.mouse.down()
    page.mouse.move(x, y + 300)
    page.mouse.up()
    expect(extent).to_contain_text("offsets 250 B to 500 B")
    page.locator("canvas").press("0")
    expect(extent).to_contain_text("offsets 0 B to 500 B")
    point_at(page, 0.5, 0.5)
    page.mouse.wheel(0, -240)
    expect(extent).not_to_contain_text("offsets 0 B")
    page.get_by_role("button", name="Before").click()
    expect(extent).not_to_contain_text("to 500 B")
    assert page.locator("img").count() == 0


def test_huge_sparse_steps_and_sizes_are_exact_among_many_buffers(page, tmp_path):
    rng, far, size = random.Random(0), 2**60 + 1, 2**53 + 1
    starts = (rng.randrange(2**40) for _ in range(3000))
    rows = [
        f"b{n},{at},{at + rng.randrange(2**33)},{rng.randrange(2**33)}"
        for n, at in enumerate(starts)
    ]
    text = "\n".join(["id,lower,upper,size", *rows, f"Needle,{far},{far + 3},{size}"])
    reported(tmp_path, text, disable="pack")
    show(page, tmp_path)
    page.get_by_role("searchbox").fill("needle")
    expect(page.locator("#matches")).to_have_text("1 found")
    page.get_by_role("searchbox").press("Enter")
    offset = planned_buffers(tmp_path)[-1]["offset"]
    expect(page.locator("#selected")).to_contain_text(
        f"({size:,} bytes) · steps {far:,} to {far + 2:,} · offset {offset:,}"
    )


def test_it_works_by_keyboard_in_a_narrow_sandboxed_frame(page, tmp_path):
    reported(tmp_path, training(), budget="50%")
    source = html.escape((tmp_path / "out/report.html").read_text(encoding="utf-8"))
    page.emulate_media(color_scheme="dark")
    page.set_content(f'<iframe sandbox="allow-scripts" width=380 height=700 srcdoc="{source}">')
    frame = page.frame_locator("iframe")
    frame.get_by_role("link", name="Arena", exact=True).press("Enter")
    expect(frame.locator("canvas")).to_be_in_viewport()
    frame.locator("canvas").press("n")
    expect(frame.locator("#selected")).to_contain_text("1,024 bytes")
    expect(frame.locator("#frontier circle.chosen")).to_have_count(1)
    body = frame.locator("body")
    expect(body).to_have_css("background-color", "rgb(17, 24, 28)")
    assert body.evaluate("body => body.parentNode.scrollWidth") <= 380


def test_on_a_phone_a_dot_can_be_tapped_and_no_labels_overlap(chromium, tmp_path):  # noqa: F811
    job = reported(tmp_path, BUFFERS)
    options = {"budget": 49 * MIB, "max_overhead": "10%"}
    points = [(30, 0.115), (90, 0.04)]
    job = with_frontier(job, options, points, kind="cost_graph", budget_bytes=49 * MIB)
    with tab(chromium, viewport={"width": 320, "height": 740}, has_touch=True) as phone:
        phone.set_content(render_page(job))
        plot, tip = phone.locator("#frontier .plot"), phone.locator("#tip")
        plot.scroll_into_view_if_needed()
        boxes = [each.bounding_box() for each in plot.locator(":is(text, li):visible").all()]
        for a, b in combinations(boxes, 2):
            gaps = (
                max(a[at] - b[at] - b[size], b[at] - a[at] - a[size])
                for at, size in (("x", "width"), ("y", "height"))
            )
            assert max(gaps) > -0.1
        for dot in plot.locator("circle").all():
            box = dot.bounding_box()
            phone.touchscreen.tap(box["x"] + box["width"] / 2, box["y"] - 10)
            expect(tip).to_be_visible()
            expect(tip).to_have_text(dot.get_attribute("data-tip"))
        plot.locator("figcaption").tap()
        expect(tip).to_be_hidden()


def test_a_chunked_model_is_explained_with_and_without_scripts(page, chromium, tmp_path):  # noqa: F811
    s, value = wide_model()
    quick = {"disable": "simplify,release,order,recompute", "max_overhead": "900%", "time_limit": 1}
    reported(tmp_path, s.model(value), dims={"batch": 8192}, freeze_shapes=True, **quick)
    with tab(chromium, java_script_enabled=False) as plain:
        plain.goto((tmp_path / "out/report.html").as_uri())
        filled, changed, _ = plain.locator(".story > div").all_inner_texts()
        assert "blocks.0.mlp" in filled
        assert "chunk" in changed
        assert plain.locator("#over-time path").first.is_visible()
        assert "one piece of float[8192, 256]" in plain.locator("#peak").text_content()
    show(page, tmp_path)
    tensor = page.locator("#peak a[data-side=before]").first
    tensor.click()
    expect(page.locator("#selected")).to_contain_text(f"{tensor.text_content()} · 8.00 MiB")
    page.get_by_role("button", name="plan.csv").click()
    page.get_by_role("searchbox").fill(":scratch")
    loops = sum(":scratch" in each["id"] for each in planned_buffers(tmp_path))
    expect(page.locator("#matches")).to_have_text(f"{loops} found")
