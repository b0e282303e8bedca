import csv
import json
import random
from contextlib import nullcontext

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lowtide.graph.buffers import Buffer, BufferList
from lowtide.graph.plans import InvalidPlan, Plan, validate, write_plan
from lowtide.graph.source import read_source
from tests.graph.constrained import clashes, constrained_list
from tests.graph.examples import buffer_lists, overlaps, seeded

PAIR = BufferList.of([Buffer("a", 0, 2, 8), Buffer("b", 1, 3, 4)])


@seeded
@given(buffer_lists(), st.randoms(use_true_random=True))
def test_the_validator_finds_every_overlap_and_no_other(buffers, rng):
    offsets = np.array([rng.randrange(100 * len(buffers)) for _ in buffers], dtype=np.int64)
    if overlaps(buffers, offsets):
        with pytest.raises(InvalidPlan, match="overlap"):
            validate(Plan((), buffers, offsets), 1)
    else:
        validate(Plan((), buffers, offsets), 1)


@pytest.mark.parametrize(
    ("offsets", "cause"),
    [([0, 10], "multiple"), ([0, -4], "negative"), ([0], "1 offsets"), ([0, 4], "overlap")],
)
def test_bad_offsets_are_refused(offsets, cause):
    with pytest.raises(InvalidPlan, match=cause):
        validate(Plan((), PAIR, np.array(offsets)), 4)


def test_plan_json(tmp_path):
    write_plan(Plan(("p", "q", "r"), PAIR, np.array([0, 16])), tmp_path)
    assert json.loads((tmp_path / "plan.json").read_text()) == {
        "version": 1,
        "peak_bytes": 12,
        "arena_bytes": 20,
        "schedule": ["p", "q", "r"],
        "buffers": [
            {"id": "a", "lower": 0, "upper": 2, "size": 8, "offset": 0},
            {"id": "b", "lower": 1, "upper": 3, "size": 4, "offset": 16},
        ],
    }


def test_plan_csv_keeps_names_as_text_and_reads_back(tmp_path):
    names = ["=1+1", "'=1+1", "@x", "'plain", 'a,"b"', "a;=1", "two\nlines", "c\rr", "层"]
    names += ["bell\x07", "\t=1", " =1", "a", "a ", " ", "'a ", '="a"', "-7", "'-7", "-7+1", "#"]
    names = ["[\nid,lower,upper,size\n", *names]
    buffers = BufferList.of(Buffer(name, at, at + 1, 4) for at, name in enumerate(names))
    write_plan(Plan((), buffers, np.zeros(len(names), dtype=np.int64)), tmp_path)
    with (tmp_path / "plan.csv").open(newline="", encoding="utf-8") as file:
        cells = dict(zip(names, (row["id"] for row in csv.DictReader(file)), strict=True))
    assert [cell for cell in cells.values() if cell.lstrip(" ")[0] in "=+-@\t\r"] == ["-7"]
    assert [cells[name] for name in ("=1+1", "a", "层", "'plain")] == ["'=1+1", "a", "层", "'plain"]
    assert list(read_source(tmp_path / "plan.csv", tmp_path).graph) == list(buffers)


def test_the_validator_agrees_with_a_byte_by_byte_check_of_constraints():
    rng, verdicts = random.Random(0), set()
    for _ in range(1500):
        buffers = constrained_list(rng, rng.randint(1, 3), "alignment fixed gaps windows")
        offsets = np.array([rng.choice((0, 0, 2, 4, 6, 12, 3)) for _ in buffers])
        verdicts.add(is_wrong := bool(clashes(buffers, offsets)))
        with pytest.raises(InvalidPlan) if is_wrong else nullcontext():
            validate(Plan((), buffers, offsets), 1)
    assert verdicts == {False, True}
