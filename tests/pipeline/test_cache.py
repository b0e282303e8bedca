"""The plan cache on cost graphs and buffer lists, whose jobs take no time."""

import hashlib
import json

import pytest

import lowtide
from lowtide import pipeline
from lowtide.contract.data_folder import data_folder
from lowtide.contract.options import parse_options
from tests.pipeline.checkpoints import renamed
from tests.pipeline.graphs import BUFFERS, arena, branches, replay, saved, training

GOAL = {"budget": "50%", "iterations": 100, "cores": 1}
SAME = {"strategy", "frontier", "lower_bound", "packing", "planned", "budget_met", "warnings"}


@pytest.fixture
def optimize(tmp_path):
    def run(content, **options):
        result = lowtide.optimize(saved(tmp_path, content), tmp_path / "out", **GOAL | options)
        return result, json.loads((tmp_path / "out/plan.json").read_text())

    return run


def entries():
    return list(data_folder().glob("plans/*"))


def forbid_searching(monkeypatch):
    for solver in ("order.good_orders", "recompute.search_schedule", "pack.pack"):
        monkeypatch.setattr(f"lowtide.passes.{solver}", None)


@pytest.mark.slow
@pytest.mark.parametrize("graph", [training(8), branches()], ids=["training", "branches"])
def test_a_renamed_cost_graph_gets_the_same_plan_in_its_own_names(optimize, monkeypatch, graph):
    first, first_plan = optimize(graph)
    forbid_searching(monkeypatch)
    other, names = renamed(graph)
    second, plan = optimize(other, dump=True)
    assert (first.plan_reused, second.plan_reused) == (False, True)
    assert second.model_dump(include=SAME) == first.model_dump(include=SAME)
    assert plan["schedule"] == [names[name] for name in first_plan["schedule"]]
    assert second.peak.node == names[first.peak.node]
    assert replay(other, plan["schedule"])[0] == plan["peak_bytes"] <= arena(plan)


def test_a_buffer_list_with_other_ids_gets_the_same_offsets(optimize, monkeypatch):
    first, _ = optimize(BUFFERS)
    forbid_searching(monkeypatch)
    second, plan = optimize(BUFFERS.replace("\na,", "\nz,"))
    assert second.plan_reused
    assert second.model_dump(include=SAME) == first.model_dump(include=SAME)
    assert (plan["buffers"][0]["id"], arena(plan)) == ("z", 500)


@pytest.mark.slow
@pytest.mark.parametrize(
    "change", [{"seed": 1}, {"budget": "60%"}, {"alignment": 8}, {"disable": "order"}], ids=str
)
def test_another_option_misses(optimize, change):
    optimize(training(4))
    assert not optimize(training(4), **change)[0].plan_reused
    assert len(entries()) == 2


def resealed(change):
    """Damage that the checksum does not show."""

    def damage(stored):
        entry = json.loads(stored.partition(b"\n")[2])
        change(entry)
        body = json.dumps(entry).encode()
        return hashlib.sha256(body).hexdigest().encode() + b"\n" + body

    return damage


def in_step(name, change):
    def damage(entry):
        entry["steps"] = [(n, change(given) if n == name else given) for n, given in entry["steps"]]

    return resealed(damage)


DAMAGE = {
    "empty": lambda _: b"",
    "truncated": lambda stored: stored[:-40],
    "one digit": lambda stored: stored.replace(b'"lower_bound_bytes":', b'"lower_bound_bytes":1'),
    "other format": resealed(lambda entry: entry.update(version=1)),
    "other engine": resealed(lambda entry: entry["made_by"].update(lowtide="0.0.1")),
    "other runtime": resealed(lambda entry: entry["made_by"].update(onnxruntime="1.0")),
    "other key": resealed(lambda entry: entry.update(key="0" * 64)),
    "no steps": resealed(lambda entry: entry.update(steps=[])),
    "no such pass": resealed(lambda entry: entry["steps"].append(["polish", None])),
    "no such node": in_step("order", lambda order: [*order, 999]),
    "backwards": in_step("recompute", lambda step: step | {"schedule": step["schedule"][::-1]}),
    "overlapping": in_step("pack", lambda pack: pack | {"offsets": [0] * len(pack["offsets"])}),
    "too few": in_step("pack", lambda pack: pack | {"offsets": pack["offsets"][1:]}),
    "worse": in_step("pack", lambda pack: pack | {"offsets": [9 + at for at in pack["offsets"]]}),
}


@pytest.mark.slow
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_bad_entry_is_a_miss_and_is_replaced(optimize, damage):
    first, first_plan = optimize(graph := training(6))
    (path,) = entries()
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    second, plan = optimize(graph)
    assert not second.plan_reused
    assert (second.model_dump(include=SAME), plan) == (first.model_dump(include=SAME), first_plan)
    names = [stage.name for stage in second.stages]
    assert second.stages[names.index("recall")].summary.startswith("Set aside")
    assert names.count("order") == 1
    assert optimize(graph)[0].plan_reused


def test_resealing_alone_does_no_damage(optimize):
    optimize(BUFFERS)
    (path,) = entries()
    path.write_bytes(resealed(lambda _: None)(path.read_bytes()))
    assert optimize(BUFFERS)[0].plan_reused


def test_without_the_option_nothing_is_read_or_written(optimize):
    optimize(BUFFERS, cache=False)
    assert not data_folder().exists()
    optimize(BUFFERS)
    assert not optimize(BUFFERS, cache=False)[0].plan_reused


@pytest.mark.parametrize("name", ["passes.pack.pack", "pipeline.artifacts.render_page"])
def test_an_interrupted_job_leaves_no_entry(optimize, monkeypatch, name):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(f"lowtide.{name}", interrupt)
    with pytest.raises(KeyboardInterrupt):
        optimize(training(4))
    assert not entries()


def test_a_job_that_dropped_a_pass_leaves_no_entry(optimize, monkeypatch):
    monkeypatch.delenv("LOWTIDE_STRICT")
    monkeypatch.setattr("lowtide.passes.recompute.search_schedule", None)
    assert "recompute" not in optimize(training(4))[0].strategy.applied
    assert not entries()


def test_a_store_that_is_down_fails_no_job(tmp_path):
    class Down:
        def get(self, *_):
            raise ConnectionError

        put = get

    path = saved(tmp_path, BUFFERS)
    result = pipeline.optimize(path, tmp_path / "out", parse_options({}), plans=Down())
    assert result.planned.after.arena_bytes == 500
