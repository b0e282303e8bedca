import re
from dataclasses import replace

import numpy as np
import pytest

from lowtide.graph.buffers import Buffer, BufferList
from lowtide.graph.plans import Plan
from lowtide.report import arena
from lowtide.report.figures import leading_figure
from lowtide.report.frontier import frontier_of, plot_of
from lowtide.report.material import Run
from lowtide.report.over_time import panels_of
from lowtide.report.page import render_page
from lowtide.report.palette import palette_of
from lowtide.report.peaks import breakdown_of
from tests.pipeline.graphs import BUFFERS, KIB, branches, replay
from tests.report.jobs import MIB, Page, as_measured, reported, wide_model, with_frontier


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return reported(tmp_path_factory.mktemp("job"), branches())


def with_buffers(job, rows):
    buffers = BufferList.of(Buffer(*row) for row in rows)
    run = Run(Plan((), buffers, np.cumsum(buffers.size) - buffers.size), None)
    return replace(job, before=run, after=run)


def test_the_page_leads_with_what_was_measured_and_keeps_its_order(job):
    page = Page(render_page(as_measured(job)))
    assert page.text.index("400 MiB → 50.0 MiB") < page.text.index("Memory over time")
    assert all(each in page.text for each in ("8.0x less", "Latency 1.08x", "✓ Verified"))
    sections = [attributes["id"] for tag, attributes in page.elements if tag == "section"]
    assert sections[:7] == ["outcome", "over-time", "arena", "peak", "frontier", "passes", "next"]


def test_an_arena_target_leads_with_the_planned_arena(job):
    job = as_measured(job, {"target": "arena"})
    leading = leading_figure(job.result, job.options)
    assert (leading.name, leading.basis) == ("Arena", "planned")


def test_every_pass_is_accounted_for_and_no_path_is_shown(job, tmp_path):
    text = Page(render_page(job)).text
    assert all(each.reason in text for each in job.result.strategy.disabled)
    assert "order: Run nodes in the order with the lowest peak. It takes 189 KiB" in text
    assert "graph.json" in text
    assert tmp_path.parent.name not in text


def test_names_stay_text(job):
    name = "</script><!--<img src=x onerror=f()>\"'{{7*7}}"
    names = [name, "a\u202eb\u2028c", "\ud800", "z" * 10_000]
    source = render_page(with_buffers(job, [(each, 0, 1, 8) for each in names]))
    page = Page(source.encode().decode())
    assert all(each in page.text for each in (name, r"a\u202eb\u2028c", r"\ud800"))
    assert "z" * 300 not in page.text
    assert [tag for tag, _ in page.elements if tag in ("script", "img")] == ["script"] * 2
    links = [each.get("href", "#") for _, each in page.elements]
    assert all(link.startswith("#") for link in links)


def test_both_runs_are_drawn_on_one_scale(job):
    def tallest(panel):
        tops = re.findall(r"V([\d.-]+)H", next(iter(panel.outlines.values())))
        return panel.height - min(map(float, tops))

    before, after = map(tallest, panels_of(palette_of(job)))
    peaks = [replay(branches(), each)[0] for each in (None, job.after.plan.schedule)]
    assert after / before == pytest.approx(peaks[1] / peaks[0], abs=1e-3)


def test_a_long_list_of_layers_is_coarsened_and_loses_no_byte(job):
    rows = [(f"h.{n}.{part}.out", 0, 1, KIB + n) for n in range(12) for part in ("attn", "mlp")]
    peak = breakdown_of(palette_of(with_buffers(job, [*rows, ("h.0.attn.late", 1, 2, 9)])).after)
    want = [(f"h.{n}", 2 * (KIB + n)) for n in reversed(range(12))]
    assert [(each.name, each.size_bytes) for each in peak.holders] == want


def test_the_frontier_marks_the_reference_the_choice_and_both_limits(job):
    options = {"budget": 40 * MIB, "max_overhead": "10%"}
    job = with_frontier(job, options, [(30, 0.3), (90, 0.2)])
    frontier = frontier_of(job.result)
    assert [(p.memory_bytes // MIB, p.role) for p in frontier.efficient] == [
        (400, "reference"),
        (50, "chosen"),
        (30, "found"),
    ]
    plot = plot_of(frontier, 40 * MIB, job.options)
    *_, chosen, lowest = plot.dots
    assert chosen.x < plot.limit.at < lowest.x
    assert chosen.y < plot.budget.at < lowest.y


@pytest.mark.parametrize("rows", ["", "a,0,5,0\n", "a,3,3,8\n"])
def test_a_list_that_holds_nothing_has_a_page(tmp_path, rows):
    job = reported(tmp_path, BUFFERS)
    empty = with_buffers(job, [(r[0], *map(int, r[2:].split(","))) for r in rows.split()])
    assert "nothing to draw" in Page(render_page(empty)).text


def test_beyond_its_cap_the_map_keeps_the_largest_boxes(job, monkeypatch):
    monkeypatch.setattr(arena, "MOST_DRAWN", 2)
    many = with_buffers(job, [("a", 0, 9, 8), ("b", 0, 1, 9), ("c", 0, 2, 30)])
    assert arena.drawn_pieces(many.after.timeline).tolist() == [0, 2]
    assert "Of 3 boxes, only the 2 largest are drawn." in Page(render_page(many)).text


@pytest.mark.slow
@pytest.mark.parametrize("target", ["onnxruntime", "arena"])
def test_the_peak_inside_a_loop_is_told_by_layer(tmp_path, target):
    s, value = wide_model()
    loss = s.ReduceMean(value, keepdims=0)
    options = {"gradient": loss, "accumulate": 2, "dims": {"batch": 512}, "target": target}
    quick = "simplify,chunk,fuse,release,order,recompute"
    job = reported(tmp_path, s.model(loss), disable=quick, **options)
    palette = palette_of(job)
    for coloured in (palette.before, palette.after):
        holders = breakdown_of(coloured).holders
        assert {each.name for each in holders[:2]} == {"blocks.0.mlp", "blocks.1.mlp"}
    text = Page((tmp_path / "out/report.html").read_text(encoding="utf-8")).text
    assert "--accumulate 4" in text
    assert not re.search("Enabling chunk|Let chunk|higher max_overhead", text)
    assert "A higher accumulate" in " ".join(job.result.warnings) or target == "arena"
