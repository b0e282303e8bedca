import shlex

import numpy as np
import pytest

import lowtide
from lowtide.cli.summary import print_result
from lowtide.contract.errors import BadOption
from lowtide.contract.options import Options
from lowtide.passes.slices import rows
from lowtide.passes.slices.hoist import _Writer
from tests.decoders import decoder, returning, step
from tests.onnx_models import Sketch, saved, session

QUICK = {"iterations": 20, "cores": 1, "cache": False, "max_overhead": "1000%"}
PLAIN = {**QUICK, "disable": "chunk,release,order,recompute,pin"}
LAST_TOKEN = "logits[:, -1:]"


def optimized(folder, **options):
    proto, sample = decoder(8000, layers=1), step(2, 200, 0, layers=1)
    np.savez(inputs := folder / "sample.npz", **sample)
    result = lowtide.optimize(saved(proto, folder), folder / "out", inputs=inputs, **options)
    want, got = (session(m).run(None, sample)[0] for m in (proto, folder / "out" / "model.onnx"))
    return result, want, got


@pytest.mark.slow
def test_before_is_the_model_with_whole_outputs(tmp_path):
    result, whole, part = optimized(tmp_path, slices=LAST_TOKEN, freeze_shapes=True, **PLAIN)

    np.testing.assert_allclose(part, whole[:, -1:], atol=1e-4)
    assert "slices" in result.strategy.applied
    assert result.verification.status == "passed"
    assert f"numpy took {LAST_TOKEN}" in result.verification.method
    assert result.planned.before.peak_bytes > whole.nbytes > 3 * result.planned.after.peak_bytes
    assert result.measured.before.activation_bytes > whole.nbytes
    assert result.measured.after.activation_bytes < whole.nbytes


@pytest.mark.slow
def test_a_slice_that_was_hoisted_wrongly_is_taken_at_the_end_instead(tmp_path, monkeypatch):
    bounds = _Writer._bounds
    first = rows.Rows(0, 1)
    monkeypatch.setattr(_Writer, "_bounds", lambda self, cut, *_: bounds(self, cut, first, first))

    result, whole, part = optimized(tmp_path, slices=[LAST_TOKEN], **PLAIN)

    np.testing.assert_allclose(part, whole[:, -1:], atol=1e-4)
    assert any("slices them at the end" in warning for warning in result.warnings)


@pytest.mark.parametrize(
    ("slices", "message"),
    [
        ("y", "no slice. Write an output's name and then its index"),
        ("y[:,", "all in quotes"),
        ("y[]", "nothing for an index"),
        ("y[None, 0]", "'None' for an index"),
        ("y[1.5]", "'1.5' for an index"),
        ("y[1:2:3:4]", "'1:2:3:4' for an index"),
        ("y[:, [0, 1]]", "a list for an index. Use a range"),
        ("y[::0]", "step of 0"),
        ("y[..., ...]", "more than one"),
        (["y[0]", "y[:, 1]"], r"y\[0\] and y\[:, 1\] are of one output"),
        ("yy[0]", "no output 'yy' to slice. Did you mean y?"),
        ("y[0][1]", "one pair of brackets"),
        ("z[0]", r"as in 'z\[0\]\[0\]'"),
        ("x[0]", "also an input"),
        ("y[0, 0, 0]", r"more axes than there are: y has the shape \[2, 3\]"),
        ("y[..., -4]", "out of range along axis 1"),
    ],
)
def test_a_mistake_is_named_with_its_fix(tmp_path, slices, message):
    s = Sketch()
    x = s.input("x", 2, 3)
    path = saved(returning(s, {"y": s.Neg(x), "z[0]": s.Abs(x), "x": x}), tmp_path)
    with pytest.raises(BadOption, match=message):
        lowtide.optimize(path, tmp_path / "out", slices=slices, **QUICK)


@pytest.mark.slow
def test_the_slice_that_is_suggested_saves_what_was_said(tmp_path, capsys):
    whole, _, _ = optimized(tmp_path, **PLAIN)
    print_result(whole, Options())
    flag, suggested = shlex.split(whole.suggested_slice.flags)

    assert (flag, suggested) == ("--slice", LAST_TOKEN)
    assert f"Return only part of logits: --slice '{LAST_TOKEN}'" in capsys.readouterr().out
    assert "Return only part of logits" in (tmp_path / "out" / "report.html").read_text()
    result, _, _ = optimized(tmp_path, slices=suggested, **PLAIN)
    saved_bytes = whole.planned.after.peak_bytes - result.planned.after.peak_bytes
    assert saved_bytes >= whole.suggested_slice.saved_bytes
    assert result.suggested_slice is None


@pytest.mark.slow
def test_it_goes_with_the_other_transforms(tmp_path):
    s = Sketch()
    y = s.MatMul(s.Tanh(s.MatMul(s.input("x", 64, 8), s.weight(8, 64))), s.weight(64, 32))
    path = saved(returning(s, {"y": y, "loss": s.ReduceSumSquare(y, keepdims=0)}), tmp_path)
    options = {**QUICK, "target": "arena", "disable": "chunk,fuse,order,recompute"}
    options |= {"gradient": "loss", "precision": "fp16", "stages": 2}

    result = lowtide.optimize(path, tmp_path / "out", slices="y[-1, ::-2]", **options)

    assert result.verification.status == "passed"
    assert session(tmp_path / "out" / "model.onnx").get_outputs()[0].shape == [16]
