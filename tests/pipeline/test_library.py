import numpy as np
import pytest

import lowtide
from lowtide import pipeline
from tests import onnx_models
from tests.pipeline.graphs import BUFFERS, saved


def test_every_public_name_loads_and_no_other():
    assert all(getattr(lowtide, name) for name in lowtide.__all__)
    assert not hasattr(lowtide, "optimise")


def test_arrays_reach_the_pipeline_as_an_npz_whatever_their_names(monkeypatch):
    monkeypatch.setattr(pipeline, "inspect", lambda *_, inputs, on_progress: dict(np.load(inputs)))
    arrays = {"file": np.arange(3), "layer/in:0": np.ones((2, 2), np.float32)}
    np.testing.assert_equal(lowtide.inspect("model.onnx", inputs=arrays), arrays)


def test_a_bare_array_feeds_the_only_input(tmp_path):
    s = onnx_models.Sketch()
    x = s.input("x", 2, 3)
    model = onnx_models.saved(s.model(s.Neg(x)), tmp_path)
    array = np.arange(6, dtype=np.float32).reshape(2, 3)
    assert lowtide.inspect(model, inputs=array).warnings == []
    np.testing.assert_equal(list(lowtide.run(model, array).outputs.values()), [-array])


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"graph": b"\x08\x08"}, "graph must be a path, not bytes"),
        ({"inputs": [1, 2]}, "inputs must be a path"),
        ({"inputs": {"x": [[1], [2, 3]]}}, "sample input x"),
        ({"inputs": {"x": object()}}, "sample input x"),
        ({"timelimit": 3}, "Did you mean time_limit"),
    ],
)
def test_a_bad_argument_is_named(tmp_path, arguments, said):
    usable = {"graph": str(saved(tmp_path, BUFFERS)), "output": str(tmp_path / "out")}
    with pytest.raises(lowtide.BadInput, match=said):
        lowtide.optimize(**usable | arguments)
