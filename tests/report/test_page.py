import re
from html.parser import HTMLParser

import pytest

import lowtide
from lowtide.contract.options import Options
from lowtide.contract.results import Measured, Measurement
from lowtide.report.chart import Chart, memory_chart
from lowtide.report.figures import leading_figure
from lowtide.report.page import render_page
from tests.pipeline.graphs import BUFFERS, saved

MIB = 1 << 20


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def measured_result(tmp_path):
    measured = Measured(
        before=Measurement(activation_bytes=400 * MIB, process_bytes=500 * MIB, latency_seconds=2),
        after=Measurement(activation_bytes=50 * MIB, process_bytes=300 * MIB, latency_seconds=1.5),
        runtime_version="1.0",
        threads=1,
    )
    result = lowtide.optimize(saved(tmp_path, BUFFERS), tmp_path / "out")
    return result.model_copy(update={"kind": "onnx", "measured": measured})


def test_names_stay_text_and_the_page_fetches_nothing(tmp_path):
    name = "</code><script src=x></script><img src=x onerror=f()>{{7*7}}"
    lowtide.optimize(saved(tmp_path, f"id,lower,upper,size\n{name},0,1,8\n"), tmp_path / "out")
    page = Page((tmp_path / "out/report.html").read_text(encoding="utf-8"))
    assert name in page.text
    assert "svg" in page.tags
    assert not page.tags & {"script", "img", "link"}
    assert not page.attributes & {"src", "href", "onerror"}


def test_the_page_leads_with_what_was_measured(measured_result):
    text = Page(render_page(measured_result, Options(), before_bytes=[2], after_bytes=[1])).text
    assert "400 MiB → 50.0 MiB, 8.0x less" in text
    assert all(each in text for each in ("40% less", "0.75x", "CPU provider"))


def test_an_arena_target_leads_with_the_planned_arena(measured_result):
    leading = leading_figure(measured_result, Options(target="arena"))
    assert (leading.name, leading.basis) == ("Arena", "planned")


def test_both_outlines_share_one_scale():
    chart = memory_chart([MIB, 4 * MIB], [MIB, 2 * MIB, 0])
    heights = [
        [Chart.height - float(y) for y in re.findall(r"V([\d.]+)H", outline)]
        for outline in (chart.before, chart.after)
    ]
    assert heights == [[Chart.height / 4, Chart.height], [Chart.height / 4, Chart.height / 2, 0]]
    assert (chart.grid[-1].y, chart.grid[-1].label) == (0, "4.00 MiB")
