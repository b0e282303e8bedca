import pytest

from lowtide.contract.options import Options
from lowtide.contract.results import LowerBound, Stage, Verification
from lowtide.report.advice import advice_for
from tests.pipeline.graphs import branches, training
from tests.report.jobs import MIB, altered, as_measured, reported, with_frontier


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return reported(tmp_path_factory.mktemp("job"), branches())


def said(job):
    return " | ".join(f"{each.title} {each.flags}" for each in advice_for(job))


def missed(mib):
    return {"budget_bytes": mib * MIB, "budget_met": False}


CASES = [
    ({}, {"weight_bytes": 60 * MIB}, "Weights are what fills memory now --stages 2", ""),
    ({"stages": 2}, {"weight_bytes": 60 * MIB}, "Weights", "--stages"),
    ({}, {"weight_bytes": 40 * MIB}, "", "Weights"),
    ({"budget": "20MiB"}, missed(20), "", "--max-overhead"),
    ({"disable": "chunk,fuse,pack"}, {}, "Let chunk run", ""),
    ({"disable": "chunk", "gradient": "loss", "accumulate": 2}, {}, "--accumulate 4", "chunk"),
    ({"disable": "chunk", "budget": "1GiB"}, {"budget_met": True}, "", "chunk"),
    ({"gradient": "loss", "stages": 2}, {}, "", "--accumulate"),
    ({}, {"verification": Verification(status="skipped")}, "Compare the outputs", ""),
]


@pytest.mark.parametrize(("options", "result", "wanted", "unwanted"), CASES)
def test_advice_is_given_only_where_it_can_help(job, options, result, wanted, unwanted):
    advice = said(as_measured(job, options, **result))
    assert wanted in advice
    assert not unwanted or unwanted not in advice


@pytest.mark.parametrize(
    ("options", "points", "result", "wanted", "unwanted"),
    [
        ({}, [(48, 0.15), (30, 0.2)], {}, "--max-overhead 22%", "--budget"),
        ({}, [(49, 0.5), (80, 0.3)], {}, "", "--max-overhead"),
        ({}, [(70, 0.01)], {}, "on speed --budget 72MiB", "--max-overhead"),
        (
            {"budget": "20MiB", "max_overhead": "10%"},
            [(30, 0.2), (19, 0.5)],
            missed(20),
            "to meet the budget --max-overhead 55%",
            "--budget",
        ),
    ],
)
def test_another_point_of_the_frontier_is_advised(job, options, points, result, wanted, unwanted):
    advice = said(with_frontier(job, options, points, **result))
    assert wanted in advice
    assert unwanted not in advice


@pytest.mark.parametrize(
    ("seconds", "bound", "helps"), [(30, 9, True), (1, 9, False), (30, 0, False)]
)
def test_more_time_is_advised_only_if_it_ran_out_above_the_bound(job, seconds, bound, helps):
    lower_bound = LowerBound(peak_bytes=bound or job.after.plan.peak_bytes, overhead=0)
    stages = [Stage(name="recompute", seconds=seconds)]
    assert (
        "--time-limit 120" in said(altered(job, stages=stages, lower_bound=lower_bound))
    ) == helps


@pytest.mark.parametrize(("rows", "helps"), [("a,0,1,8\nb,1,2,9", True), ("a,0,1,8", False)])
def test_packing_is_advised_only_if_the_pool_wastes_bytes(tmp_path, rows, helps):
    pooled = reported(tmp_path, f"id,lower,upper,size\n{rows}", disable="pack")
    assert ("Let pack run" in said(pooled)) == helps


def test_a_pass_is_let_run_whichever_option_ruled_it_out(job):
    strategy = {"applied": [], "disabled": [{"name": "chunk", "reason": ""}]}
    for options in ({"disable": "chunk,fuse"}, {"strategy": strategy, "disable": "fuse"}):
        advice = advice_for(as_measured(job, options))
        (change,) = (each.options for each in advice if each.title == "Let chunk run")
        assert Options(**options | change).disabled == {"fuse"}


def test_a_node_that_no_schedule_gets_below_is_named(job):
    assert "Split make_" in said(job)


@pytest.mark.slow
def test_following_the_advice_lowers_the_peak(tmp_path):
    first = reported(tmp_path, training(), max_overhead="5%")
    (advice,) = (each for each in first.result.advice if "max_overhead" in each.options)
    second = reported(tmp_path, training(), **advice.options)
    assert second.after.plan.peak_bytes <= 0.9 * first.after.plan.peak_bytes
