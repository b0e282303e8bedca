import numpy as np
import onnx
import pytest

import lowtide
from lowtide.cli.summary import print_result
from lowtide.contract.options import Options
from tests.onnx_models import Sketch, saved, session
from tests.passes.gradient.networks import batch_of, transformer

QUICK = {"iterations": 50, "cores": 1, "time_limit": 120, "target": "arena"}
STEPS = 20


@pytest.mark.slow
def test_a_transformer_trains_alike_in_half_the_memory(tmp_path):
    onnx.save(transformer(4, 32, layers=1), model := tmp_path / "model.onnx")
    np.savez(sample := tmp_path / "batch.npz", **(batch := batch_of(4, 32)))

    def train(name, **options):
        result = lowtide.optimize(
            model, tmp_path / name, gradient="loss", learning_rate=0.3, **QUICK, **options
        )
        return result, lowtide.run(tmp_path / name, sample, loop_size=STEPS, check=True).summary

    _, plain = train("plain", disable=["chunk", "fuse", "order", "recompute"])
    result, tight = train("tight", inputs=sample, budget="50%")
    unlooped, recomputed = train("recomputed", budget="50%", disable=["chunk"])

    assert result.budget_met
    assert unlooped.budget_met
    assert tight.arena_bytes == result.planned.after.arena_bytes < plain.arena_bytes
    assert not tight.outside_arena
    losses = plain.scalars["loss"]
    assert losses[-1] < losses[0] / 4
    assert recomputed.scalars["loss"] == losses
    np.testing.assert_allclose(tight.scalars["loss"], losses, rtol=1e-5)  # Loops reorder sums.

    step, feeds = session(onnx.load(tmp_path / "tight" / "model.onnx")), batch
    for loss in losses:
        found = dict(zip((o.name for o in step.get_outputs()), step.run(None, feeds), strict=True))
        assert found["loss"] == pytest.approx(loss, rel=1e-4)
        feeds = batch | {n.removesuffix(".next"): a for n, a in found.items() if ".next" in n}


@pytest.mark.parametrize("option", [{"learning_rate": 0.1}, {"gradient_weights": ["w0"]}])
def test_the_training_options_need_an_output(option, tmp_path):
    with pytest.raises(lowtide.BadInput, match="needs the option gradient"):
        lowtide.optimize(tmp_path / "model.onnx", tmp_path / "out", **option)


@pytest.mark.slow
def test_the_result_lists_what_is_trained_and_what_is_left_out(tmp_path, capsys):
    s = Sketch()
    weight, mask = s.weight(4, 4), s.constant(np.tri(4, dtype=np.float32))
    masked = s.Mul(s.MatMul(s.input("x", 4, 4), weight), mask)
    loss = s.ReduceSumSquare(masked, keepdims=0)
    options = {"gradient": loss, **QUICK}
    result = lowtide.optimize(saved(s.model(loss), tmp_path), tmp_path / "out", **options)

    assert result.weights.trained == [weight]
    assert result.weights.left_out == {mask: "a mask"}
    outputs = onnx.load(tmp_path / "out" / "model.onnx").graph.output
    assert [each.name for each in outputs] == [loss, f"{weight}.grad"]
    print_result(result, Options(**options))
    assert f"Trains 1 weight: {weight}.\nLeaves fixed: {mask} (a mask)" in capsys.readouterr().out
