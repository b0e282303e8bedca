import numpy as np
import onnx_ir as ir
import pytest

from lowtide.runtime.ort.trace import trace_shapes
from tests.graph.textual import parse


@pytest.mark.slow
@pytest.mark.parametrize(("opset", "extra"), [(9, ""), (21, "row = SequenceConstruct(real)")])
def test_shapes_that_depend_on_data_are_traced(tmp_path, opset, extra):
    text = f"""g (float[N] x) => (float[1, M] y) {{
        found = NonZero(x)
        real = Cast<to=1>(found)
        long = Cast<to=6>(x)
        {extra}
        y = Neg(real)
    }}"""
    model = parse(tmp_path, text, opset=opset)
    x = np.zeros(100, np.float32)
    x[[3, 8]] = 1
    names = ["found", "real", "long", "row", "y"]
    env = trace_shapes(model, {"x": x}, names, tmp_path / "scratch")
    assert {name: (info.dtype, info.shape) for name, info in env.items()} == {
        "found": (ir.DataType.INT64, (1, 2)),
        "real": (ir.DataType.FLOAT, (1, 2)),
        "long": (ir.DataType.INT32, (100,)),
        "y": (ir.DataType.FLOAT, (1, 2)),
    }
    assert [name for name, info in env.items() if info.data is not None] == ["found"]
    assert env["found"].data.tolist() == [[3, 8]]
    assert [value.name for value in model.ir.graph.outputs] == ["y"]
    assert not any((tmp_path / "scratch").iterdir())
