import io
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lowtide.cli.profile import ASCII, BLOCKS, drawn
from tests.cli.test_engine import run  # noqa: F401
from tests.pipeline.doubling import doubling_model


@settings(derandomize=True, max_examples=50, deadline=None)
@given(
    st.lists(st.integers(0, 1 << 50), max_size=512),
    st.integers(0, 512),
    st.floats(0, 1),
    st.integers(30, 200),
    st.sampled_from([ASCII, BLOCKS]),
)
def test_a_drawing_fits_and_points_at_the_peak(spans, place, floor_share, width, glyphs):
    peak_bytes = 2 * max(spans, default=0) + 1
    spans.insert(place, peak_bytes)
    marker, top, *_ = lines = drawn(spans, int(floor_share * peak_bytes), width, glyphs)
    assert max(map(len, lines)) <= width
    assert top.index(glyphs.fills[-1]) == marker.index(glyphs.peak)


def test_columns_are_as_high_as_their_bytes():
    lines = drawn([100, 0, 1000, 550], 200, width=17, glyphs=ASCII)
    rows = [line.ljust(17)[13:] for line in lines[1:11]]
    assert ["".join(column) for column in zip(*rows, strict=True)] == [
        "        -#",
        "        - ",
        "##########",
        "    .#####",
    ]
    assert lines[9].startswith("floor 200 B +")


@pytest.mark.parametrize(
    ("file", "held", "floor"),
    [
        ("buffers.csv", "300 B    60%  a", "500 B"),
        ("graph.json", "wide3", "65.0 KiB: make_narrow"),
        ("m.onnx", "file", "16 B"),
    ],
)
def test_inspect_draws_and_names_the_peak_and_the_floor(run, file, held, floor):  # noqa: F811
    Path("m.onnx").write_bytes(doubling_model())
    status, out, _ = run(f"inspect {file}")
    assert status == 0
    assert all(part in out for part in ("█", held, f"The floor is {floor}"))


def test_a_terminal_without_blocks_gets_ascii(run, monkeypatch):  # noqa: F811
    monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), "ascii"))
    run("inspect graph.json")
    assert b"####" in stream.buffer.getvalue()
    assert b"\\u" not in stream.buffer.getvalue()


def test_a_graph_that_needs_no_memory_has_nothing_to_draw(run):  # noqa: F811
    Path("empty.csv").write_text("id,lower,upper,size\na,0,1,0\n")
    status, out, _ = run("inspect empty.csv")
    assert (status, out.splitlines()[0]) == (0, "Peak (planned): 0 B")
