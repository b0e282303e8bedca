"""What the engine does for any pass: it runs it in its place, replays it, and survives it."""

import numpy as np
import onnx
import pytest

import lowtide
from lowtide.contract.passes import PASSES, PassInfo, catalogue
from lowtide.graph.onnx.files import clone_model
from lowtide.passes.base import Applied, Pass, Proposal
from lowtide.passes.chunk import Chunk
from lowtide.passes.pack import Pack
from lowtide.passes.release import Release
from lowtide.passes.simplify import Simplify
from lowtide.pipeline import solve
from lowtide.targets.arena import Arena
from lowtide.targets.base import always
from lowtide.targets.onnxruntime.activations import OnnxRuntime, Unmeasured
from lowtide.targets.planned import BufferArena, Peak
from tests.onnx_models import Sketch, assert_same_answers, saved
from tests.pipeline.checkpoints import fine_tuned

PATIENT = {"max_overhead": "2000%", "iterations": 100}
X = {"x": np.random.default_rng(0).standard_normal((512, 8), np.float32)}


def wide(custom=False):
    """Simplify, chunk and pack each have something to do in it."""
    s = Sketch()
    hidden = s.Relu(s.MatMul(s.Identity(s.input("x", 512, 8)), s.weight(8, 4096)))
    y = s.Tanh(s.Sum(s.MatMul(hidden, s.weight(4096, 8)), 1.0))
    return s.model(s.Fancy(y, domain="acme"), domains=["acme"]) if custom else s.model(y)


def optimize(model, folder, **options):
    return lowtide.optimize(saved(model, folder), folder / "out", **PATIENT | options)


class SumToAdd(Pass):
    name = "sum_to_add"
    parameters = tuple[int, ...]

    def propose(self, program, constraints):
        nodes = enumerate(program.model.ir.graph)
        yield Proposal(tuple(at for at, n in nodes if n.op_type == "Sum" and len(n.inputs) == 2))

    def apply(self, program, parameters):
        model = clone_model(program.model)
        for at in parameters:
            model.ir.graph[at].op_type = "Add"
        return Applied(program.rewritten(model), f"Replaced {len(parameters)} of them.")


@pytest.mark.slow
def test_a_new_pass_needs_only_a_class_a_round_and_a_row(tmp_path, monkeypatch):
    row = PassInfo(name=SumToAdd.name, summary="Use Add for two terms.")
    monkeypatch.setitem(PASSES, row.name, catalogue(row, *PASSES.values())[row.name])
    monkeypatch.setattr(OnnxRuntime, "rounds", (always(SumToAdd()), *OnnxRuntime.rounds))

    for model, is_reused in [(wide(), False), (fine_tuned(wide())[0], True)]:
        result = optimize(model, tmp_path, disable="chunk,release")
        assert (result.plan_reused, result.verification.status) == (is_reused, "passed")
        assert row.name in result.strategy.applied
        assert {s.name: s.summary for s in result.stages}[row.name] == "Replaced 1 of them."
        written = onnx.load(tmp_path / "out/model.onnx")
        assert {"Add", "Sum"} & {node.op_type for node in written.graph.node} == {"Add"}
        assert_same_answers(model, written, X)
        monkeypatch.setattr(SumToAdd, "propose", None)

    dry_run = optimize(model, tmp_path, disable=row.name, dry_run=True)
    assert row.name not in dry_run.strategy.applied


def crashing(_):
    return lambda *_: 1 / 0


def answering_wrongly(apply):
    def spoiled(self, program, parameters):
        applied = apply(self, program, parameters)
        model = clone_model(applied.program.model)
        (node,) = (each for each in model.ir.graph.all_nodes() if each.op_type == "Tanh")
        node.op_type = "Sigmoid"
        return Applied(applied.program.rewritten(model), applied.summary)

    return spoiled


def making_an_invalid_model(apply):
    def spoiled(self, program, parameters):
        applied = apply(self, program, parameters)
        model = clone_model(applied.program.model)
        model.ir.graph.outputs[0].name = "renamed"
        return Applied(applied.program.rewritten(model), applied.summary)

    return spoiled


@pytest.mark.slow
@pytest.mark.parametrize(
    ("culprit", "method", "fault"),
    [
        (Simplify, "apply", crashing),
        (Simplify, "apply", answering_wrongly),
        (Simplify, "apply", making_an_invalid_model),
        (Chunk, "propose", crashing),
        (Chunk, "apply", crashing),
        (Chunk, "apply", answering_wrongly),
        (Release, "apply", crashing),
        (Pack, "propose", crashing),
    ],
)
def test_a_faulty_pass_is_named_and_the_others_still_run(
    tmp_path, monkeypatch, culprit, method, fault
):
    monkeypatch.delenv("LOWTIDE_STRICT")
    monkeypatch.setattr(culprit, method, fault(getattr(culprit, method)))
    result = optimize(model := wide(), tmp_path, disable=["release"] * (culprit is not Release))

    blamed = [each.name for each in result.strategy.disabled if "failed" in each.reason]
    assert blamed == [culprit.name]
    assert {"simplify", "chunk", "pack"} - {culprit.name} <= set(result.strategy.applied)
    assert any(f"{culprit.name} pass" in warning for warning in result.warnings)
    assert_same_answers(model, tmp_path / "out/model.onnx", X)


@pytest.mark.parametrize("target", [OnnxRuntime, Unmeasured, Arena, Peak, BufferArena])
def test_a_targets_rounds_keep_to_the_order_of_the_catalogue(target):
    names = [each.name for round_ in target.rounds for each in round_.passes]
    assert names == [name for name in PASSES if name in names]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "custom"), [("onnxruntime", False), ("onnxruntime", True), ("arena", False)]
)
def test_the_winners_steps_follow_the_compiled_chain(tmp_path, monkeypatch, target, custom):
    steps = []

    def logged(job, winner, reasons, real=solve.logged):
        steps.extend(each.name for each in winner.lineage)
        return real(job, winner, reasons)

    monkeypatch.setattr(solve, "logged", logged)
    chain = optimize(wide(custom), tmp_path, target=target, dry_run=True).strategy.applied
    result = optimize(wide(custom), tmp_path, target=target)

    assert {"simplify", "chunk", "pack"} <= set(result.strategy.applied) <= set(steps)
    assert steps == [name for name in chain if name in steps]
