import numpy as np
import onnx
import onnx_ir as ir
import pytest

from lowtide import optimize
from lowtide.graph.onnx.files import load_model
from lowtide.graph.onnx.tensor_info import TensorInfo
from lowtide.passes.onnx_program import SizedModel
from lowtide.passes.widen import widened
from tests.onnx_models import Sketch, assert_same_answers, saved

_HALF, _FULL = ir.DataType.FLOAT16, ir.DataType.FLOAT


def _half(sketch, *shape):
    return sketch.random.normal(0, shape[0] ** -0.5, shape).astype(np.float16)


def _widened(proto, feeds, folder):
    """Checks the result, and gives the type of each operator's first output, and the model."""
    inputs = {
        name: TensorInfo(ir.DataType.from_numpy(array.dtype), array.shape)
        for name, array in feeds.items()
    }
    model = widened(SizedModel(load_model(saved(proto, folder)), inputs))
    onnx.checker.check_model(result := ir.to_proto(model.ir), full_check=True)
    assert (result.graph.input, result.graph.output) == (proto.graph.input, proto.graph.output)
    assert_same_answers(proto, result, feeds, tolerance=1e-2)
    env = SizedModel(model, inputs).env
    nodes = (node for node in model.ir.graph.all_nodes() if node.outputs[0] in env)
    return {node.op_type: env[node.outputs[0]].dtype for node in nodes}, model.ir


def test_arithmetic_is_widened_and_tables_and_caches_are_not(tmp_path):
    s = Sketch()
    tokens = s.Gather(_half(s, 50, 16), s.input("ids", "n", dtype=np.int64))
    keys = s.Mul(s.MatMul(tokens, _half(s, 16, 16)), np.float16(0.5))
    present = s.Concat(s.input("past", "p", 16, dtype=np.float16), keys, axis=0)
    scores = s.Softmax(s.MatMul(present, s.Transpose(keys)))
    feeds = {"ids": np.arange(5), "past": _half(s, 3, 16)}
    dtypes, model = _widened(s.model(scores, present, s.Cast(keys, to=1)), feeds, tmp_path)
    assert {dtypes[op] for op in ("MatMul", "Mul", "Transpose", "Softmax")} == {_FULL}
    assert dtypes["Gather"] == dtypes["Concat"] == _HALF
    assert {weight.dtype for weight in model.graph.initializers.values()} == {_HALF}


_BRANCHING = """
<ir_version: 10, opset_import: ["": 18]>
g (float[2, 20] x, bool flag) => (float16[2, 20] y) <float16[20] w = {WEIGHTS}> {
    narrow = Cast<to = 10>(x)
    y = If(flag) <
        then_branch = a () => (float16[2, 20] product) { product = Mul(narrow, w) },
        else_branch = b () => (float16[2, 20] same) { same = Identity(narrow) }
    >
}
""".replace("WEIGHTS", ", ".join(["15872"] * 20))


@pytest.mark.parametrize("flag", [True, False])
def test_a_weight_that_a_body_reads_is_cast_outside_it(flag, tmp_path):
    feeds = {"x": np.ones((2, 20), np.float32), "flag": np.array(flag)}
    dtypes, model = _widened(onnx.parser.parse_model(_BRANCHING), feeds, tmp_path)
    assert dtypes["Mul"] == _FULL
    assert [each.graph for each in model.graph.initializers["w"].consumers()] == [model.graph]


@pytest.mark.slow
def test_a_process_maps_the_weights_of_an_fp16_model(tmp_path):
    s = Sketch()
    x = s.input("x", 4, 1024, dtype=np.float16)
    for _ in range(8):
        x = s.Relu(s.MatMul(x, _half(s, 1024, 1024)))
    options = {"memory": "process", "disable": ["chunk", "release"], "max_overhead": "900%"}
    result = optimize(saved(s.model(x), tmp_path), tmp_path / "out", **options)
    assert "widen" in result.strategy.applied
    assert result.measured.after.private_bytes < result.measured.before.private_bytes / 2


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"memory": "process", "budget": "1GiB"}])
def test_a_model_that_gains_nothing_stays_in_fp16(tmp_path, options):
    s = Sketch()
    y = s.Relu(s.MatMul(s.Identity(s.input("x", 4, 16, dtype=np.float16)), _half(s, 16, 16)))
    result = optimize(saved(s.model(y), tmp_path), tmp_path / "out", **options)
    assert "widen" not in result.strategy.applied
    assert "simplify" in result.strategy.applied
    nodes = onnx.load(tmp_path / "out" / "model.onnx").graph.node
    assert [node.op_type for node in nodes] == ["MatMul", "Relu"]
