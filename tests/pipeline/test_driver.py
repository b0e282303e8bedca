import hashlib
import json

import pytest

import lowtide
from lowtide.contract.passes import PASSES
from lowtide.passes import pack
from tests.pipeline.graphs import (
    BUFFERS,
    BUFFERS_PEAK,
    KIB,
    arena,
    branches,
    replay,
    saved,
    training,
)


@pytest.fixture
def optimize(tmp_path):
    def run(content, **options):
        output = tmp_path / "out"
        result = lowtide.optimize(saved(tmp_path, content), output, time_limit=2, **options)
        return result, json.loads((output / "plan.json").read_text())

    return run


def reasons(result):
    return {each.name: each.reason for each in result.strategy.disabled}


def test_a_buffer_list_is_packed_and_every_artifact_written(optimize, tmp_path):
    result, plan = optimize(BUFFERS)
    assert arena(plan) == plan["arena_bytes"] == result.planned.after.arena_bytes == BUFFERS_PEAK
    assert result.planned.before.arena_bytes > BUFFERS_PEAK
    assert result.graph_hash == hashlib.sha256(BUFFERS.encode()).hexdigest()
    assert (result.kind, result.budget_met, result.measured) == ("buffers", None, None)
    written = {path.name for path in (tmp_path / "out").glob("[!.]*")}
    assert written == {"result.json", "plan.json", "plan.csv", "report.html"}
    assert lowtide.Result.model_validate_json((tmp_path / "out/result.json").read_text()) == result


def test_a_buffer_lists_budget_is_a_share_of_the_pools_arena(optimize):
    pooled, plan = optimize(BUFFERS, disable=["pack"])
    assert arena(plan) == pooled.planned.before.arena_bytes
    result, _ = optimize(BUFFERS, budget="90%")
    assert (result.budget_bytes, result.budget_met) == (int(0.9 * arena(plan)), True)


def test_offsets_are_aligned(optimize):
    _, plan = optimize(BUFFERS, alignment=128)
    assert arena(plan) == plan["arena_bytes"]
    assert all(buffer["offset"] % 128 == 0 for buffer in plan["buffers"])


def test_a_budget_that_ordering_meets_costs_nothing(optimize):
    graph = branches()
    result, plan = optimize(graph, budget="50%")
    assert result.budget_bytes == replay(graph)[0] // 2
    assert replay(graph, plan["schedule"]) == (68 * KIB, 0)
    assert result.budget_met
    assert "already" in reasons(result)["recompute"]


def test_recomputation_meets_a_budget_and_the_result_states_its_true_figures(optimize):
    graph = training()
    result, plan = optimize(graph, budget="60%")
    peak, overhead = replay(graph, plan["schedule"])
    assert result.budget_met
    assert peak == result.planned.after.peak_bytes == result.peak.live_bytes
    assert peak <= 0.6 * replay(graph)[0]
    assert overhead == pytest.approx(result.planned.after.overhead)
    assert arena(plan) == result.planned.after.arena_bytes


def test_without_a_budget_memory_falls_within_a_tenth_more_cost(optimize):
    graph = training()
    peak, overhead = replay(graph, optimize(graph)[1]["schedule"])
    assert peak < replay(graph)[0]
    assert 0 < overhead <= 0.1


def test_max_overhead_is_firmer_than_the_budget(optimize):
    graph = training()
    result, plan = optimize(graph, budget="40%", max_overhead="5%")
    assert replay(graph, plan["schedule"])[1] <= 0.05
    assert result.budget_met is False
    assert "max_overhead" in " ".join(result.warnings)


def test_a_budget_below_the_floor_gives_the_best_plan_and_names_the_node(optimize):
    result, plan = optimize(branches(), budget="1KiB")
    assert result.budget_met is False
    assert plan["peak_bytes"] <= 68 * KIB
    assert result.peak.values[0].name.startswith("wide")
    assert "make_narrow" in " ".join(result.warnings)


def test_with_every_pass_disabled_the_reference_comes_back(optimize):
    graph = branches()
    result, plan = optimize(graph, disable=list(PASSES))
    assert plan["schedule"] == [node["name"] for node in graph["nodes"]]
    assert result.planned.after == result.planned.before
    assert result.strategy.applied == []


@pytest.mark.parametrize("content", [BUFFERS, training()], ids=["buffers", "cost graph"])
def test_every_pass_either_ran_as_a_stage_or_has_a_reason(optimize, content):
    result, _ = optimize(content)
    assert sorted([*result.strategy.applied, *reasons(result)]) == sorted(PASSES)
    assert "needs an ONNX model" in reasons(result)["chunk"]
    assert {stage.name for stage in result.stages} >= {"read", "validate", *result.strategy.applied}
    assert all(stage.summary for stage in result.stages)


def test_what_was_asked_for_and_had_no_effect_is_warned_of(optimize):
    result, _ = optimize(BUFFERS, enable=["chunk"], dims={"batch": 8}, inputs={"x": [1.0]})
    warned = " ".join(result.warnings)
    assert all(word in warned for word in ("chunk", "dims", "inputs"))
    assert optimize(BUFFERS)[0].warnings == []


def test_progress_follows_the_stages(optimize):
    seen = []
    result, _ = optimize(training(), on_progress=seen.append)
    assert list(dict.fromkeys(each.stage for each in seen)) == [s.name for s in result.stages]


def test_a_graph_that_needs_no_memory_has_no_peak(optimize):
    result, _ = optimize("id,lower,upper,size\na,0,1,0\n", budget="50%")
    assert (result.peak, result.budget_met) == (None, True)


def test_a_solver_that_overlaps_buffers_is_caught_before_anything_is_written(
    optimize, monkeypatch, tmp_path
):
    def all_at_zero(*given, real=pack.pack, **named):
        found = real(*given, **named)
        return found._replace(offsets=found.offsets * 0)

    monkeypatch.setattr(pack, "pack", all_at_zero)
    with pytest.raises(lowtide.LowtideError, match="overlap"):
        optimize(BUFFERS)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("broken", "name", "ran"),
    [("search_schedule", "recompute", ["order", "pack"]), ("pack", "pack", ["order", "recompute"])],
)
def test_a_pass_that_fails_is_dropped_with_a_warning(optimize, monkeypatch, broken, name, ran):
    monkeypatch.delenv("LOWTIDE_STRICT")
    monkeypatch.setattr(f"lowtide.passes.{name}.{broken}", lambda *_, **__: 1 / 0)
    result, plan = optimize(graph := training(), iterations=1000)
    assert result.strategy.applied == ran
    assert "ZeroDivisionError" in reasons(result)[name]
    assert any(f"The {name} pass failed" in warning for warning in result.warnings)
    assert replay(graph, plan["schedule"])[0] <= arena(plan)
    assert [stage.name for stage in result.stages].count("order") == 1


def test_each_stage_has_its_effect_on_the_peak_and_a_dump(optimize, tmp_path):
    result, _ = optimize(graph := branches(), dump=True, budget="50%")
    place, order = next(each for each in enumerate(result.stages) if each[1].name == "order")
    dumped = json.loads((tmp_path / f"out/dump-{place:02}-order.json").read_text())
    assert replay(dumped, dumped["schedule"])[0] == order.peak_bytes == 68 * KIB
    assert order.peak_change_bytes == 68 * KIB - replay(graph)[0]
    optimize(graph, budget="50%")
    assert not list((tmp_path / "out").glob("dump*"))


def test_a_dry_run_gives_the_strategy_and_spares_earlier_artifacts(optimize, tmp_path):
    result, _ = optimize(BUFFERS)
    before = {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    source = saved(tmp_path, BUFFERS)
    assert lowtide.optimize(source, dry_run=True).strategy == result.strategy
    dry = lowtide.optimize(source, tmp_path / "out", dry_run=True, enable=["pool"])
    assert dry.strategy.applied == ["pool"]
    assert {path: path.read_bytes() for path in (tmp_path / "out").iterdir()} == before
    lowtide.optimize(source, tmp_path / "new", dry_run=True)
    assert [path.name for path in (tmp_path / "new").glob("[!.]*")] == ["result.json"]
