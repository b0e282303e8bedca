import csv

import pytest

from lowtide.contract.errors import BadInput
from lowtide.contract.options import Options
from lowtide.pipeline.driver import optimize

CONSTRAINED = """id,start,end,size,alignment,hint,gaps,offset
a,0,9,8,4,-1,2-4 7-8@0:2,
b,2,4,8,1,16,,
c,0,9,3,1,-1,,9
d,7,8,6,2,-1,,
"""
# 7 bytes are live, but the third buffer can start no lower than 8.
ALIGNED = "id,lower,upper,size,alignment\na,0,1,2,4\nb,0,1,2,4\nc,0,1,3,4\n"


def run(folder, text, **options):
    folder.mkdir(exist_ok=True)
    (folder / "in.csv").write_text(text)
    return optimize(folder / "in.csv", folder / "out", Options(**options))


def test_a_plan_keeps_its_constraints_and_reads_back_the_same(tmp_path):
    first = run(tmp_path / "first", CONSTRAINED)
    written = (tmp_path / "first/out/plan.csv").read_text()
    a, _, c, _ = csv.DictReader(written.splitlines())
    assert (a["gaps"], a["alignment"], c["offset"]) == ("2-5 7-9@0:2", "4", "9")
    assert (first.planned.after.peak_bytes, first.planned.after.arena_bytes) == (11, 12)
    again = run(tmp_path / "again", written)
    assert again.planned.after == first.planned.after
    assert (tmp_path / "again/out/plan.csv").read_text() == written


@pytest.mark.parametrize(("budget", "status"), [(None, "optimal"), (9, "infeasible")])
def test_the_result_says_what_is_proven(tmp_path, budget, status):
    result = run(tmp_path, ALIGNED, budget=budget)
    assert (result.packing.status, result.packing.lower_bound_bytes) == (status, 10)
    assert "below 10 bytes" in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize(
    ("rows", "cause"),
    [("a,0,2,8,0\nb,1,3,8,4", "'a' and 'b' overlap at step 1"), ("a,0,2,8,2", "alignment, 4")],
)
def test_fixed_offsets_that_cannot_be_kept_are_bad_input(tmp_path, rows, cause):
    with pytest.raises(BadInput, match=cause):
        run(tmp_path, f"id,lower,upper,size,offset\n{rows}", alignment=4)
