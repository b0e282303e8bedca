import pytest

import lowtide
from tests.onnx_models import Sketch, saved

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("rows", "advice"), [(1, "onnxruntime itself"), (4096, "Enabling chunk")])
def test_the_advice_is_something_that_would_help(tmp_path, rows, advice):
    s = Sketch()
    x = s.input("x", rows, 64)
    path = saved(s.model(s.ReduceSum(s.Tanh(s.Neg(x))), x), tmp_path)
    result = lowtide.optimize(path, tmp_path / "out", disable=["chunk"], time_limit=1)
    assert any(advice in warning for warning in result.warnings)
