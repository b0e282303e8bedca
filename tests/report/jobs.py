"""Jobs for a report: real ones on small inputs, whose result a test may then alter."""

import json
from dataclasses import replace
from html.parser import HTMLParser
from unittest.mock import patch

import lowtide
from lowtide.contract.options import Options
from lowtide.contract.results import FrontierPoint, Measured, Measurement, Planned, PlannedMemory
from lowtide.pipeline import artifacts
from tests import onnx_models
from tests.pipeline.graphs import saved

MIB = 1 << 20


def reported(folder, content, **options):
    """What the job's page was made from. The page is `folder / "out/report.html"`."""
    is_text = isinstance(content, str | dict)
    path = saved(folder, content) if is_text else onnx_models.saved(content, folder)
    with patch.object(artifacts, "render_page", wraps=artifacts.render_page) as render:
        lowtide.optimize(path, folder / "out", **{"iterations": 2000, "cache": False} | options)
    return render.call_args.args[0]


def planned_buffers(folder):
    return json.loads((folder / "out/plan.json").read_text())["buffers"]


def altered(job, options=None, **result):
    return replace(
        job, result=job.result.model_copy(update=result), options=Options(**options or {})
    )


def as_measured(job, options=None, **result):
    """From 400 MiB to 50 MiB in onnxruntime, for 8% more latency."""
    measured = Measured(
        before=Measurement(activation_bytes=400 * MIB, process_bytes=500 * MIB, latency_seconds=1),
        after=Measurement(activation_bytes=50 * MIB, process_bytes=300 * MIB, latency_seconds=1.08),
        runtime_version="1.0",
        threads=1,
    )
    return altered(job, options, **{"kind": "onnx", "measured": measured} | result)


def with_frontier(job, options, points, **result):
    """A cost graph's, from 400 MiB to 50 MiB for 8% more cost, with further points in MiB."""
    before = PlannedMemory(peak_bytes=400 * MIB, arena_bytes=400 * MIB)
    after = PlannedMemory(peak_bytes=50 * MIB, arena_bytes=50 * MIB, overhead=0.08)
    frontier = [
        FrontierPoint(peak_bytes=mib * MIB, overhead=overhead)
        for mib, overhead in [(400, 0), (50, 0.08), *points]
    ]
    planned = Planned(before=before, after=after)
    return altered(job, options, planned=planned, frontier=frontier, **result)


def wide_model():
    """Two layers, each with a tensor 32 times as large as its input, and a scalar loss."""
    s = onnx_models.Sketch()
    value = s.input("x", "batch", 8)
    for layer in range(2):
        value = s.MatMul(s.Tanh(s.MatMul(value, s.weight(8, 256))), s.weight(256, 8))
        for node in s.nodes[-3:]:
            scopes = ["", f"blocks.{layer}", f"blocks.{layer}.mlp", node.name]
            node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=repr(scopes))
    return s, value


class Page(HTMLParser):
    """`text` is what a reader sees, with its white space collapsed."""

    def __init__(self, source):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(source)
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += "" if self.cdata_elem in ("script", "style") else data
