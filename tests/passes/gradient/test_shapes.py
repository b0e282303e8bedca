"""Nothing that only the sample has reaches the backward pass. Each loss is a sum of squares."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from lowtide.contract.errors import BadInput
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.shapes import infer_shapes
from lowtide.graph.onnx.tensor_info import TensorInfo
from lowtide.passes.gradient import with_gradients
from tests.onnx_models import session

X = np.arange(6, dtype=np.float32).reshape(2, 3)
NO, YES = np.array(False), np.array(True)


def joint(inputs, nodes, sample, defaults="", learning_rate=None, **traced):
    model = ir.from_proto(
        onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 18]>
        g ({inputs}) => (float loss) <float[3] w = {{1, 2, 3}} {defaults}> {{
            {nodes}
            loss = ReduceSumSquare <keepdims = 0> (y)
        }}""")
    )
    arrays = (sample | traced).items()
    known = {name: TensorInfo(ir.DataType.from_numpy(a.dtype), a.shape) for name, a in arrays}
    env = infer_shapes(model, known, known)
    result = with_gradients(OnnxModel(model), env, "loss", ["w"], learning_rate)
    opened = session(ir.to_proto(result.ir))
    return lambda **feeds: opened.run(["w.grad"], sample | feeds)[0].tolist()


def test_axes_may_override_their_default():
    nodes = "h = Mul (x, w)  y = ReduceSum <keepdims = 0> (h, axes)"
    gradient = joint("float[2, 3] x, int64[n] axes", nodes, {"x": X}, ", int64[1] axes = {0}")
    assert gradient() == [18, 100, 294]
    assert gradient(axes=np.array([1])) == [156, 224, 292]
    assert gradient(axes=np.array([0, 1])) == [204, 340, 476]


def test_a_weight_that_is_an_input_keeps_its_dynamic_shape():
    gradient = joint("float[2, 3] x, float[n] w", "y = Mul (x, w)", {"x": X})
    assert gradient() == [18, 68, 174]
    assert gradient(w=np.float32([1])) == [110]


def test_what_follows_from_a_weights_values_follows_its_updates():
    nodes = "first = ArgMin (w)  end = Shape (w)  y = Slice (w, first, end)"
    gradient = joint("", nodes, {}, learning_rate=0.1)
    assert gradient() == [2, 4, 6]
    assert gradient(w=np.float32([3, 1, 2])) == [0, 2, 4]


EITHER = """h = If (flag) <
    then_branch = a () => (float[2, 3] whole) { whole = Identity (x) },
    else_branch = b () => (float total) { total = ReduceSum <keepdims = 0> (x) }>"""


def test_either_branch_may_give_the_shape_and_the_rank():
    gradient = joint(
        "float[2, 3] x, bool flag", f"{EITHER} y = Mul (h, w)", {"x": X, "flag": YES}, h=X
    )
    assert gradient() == [18, 68, 174]
    assert gradient(flag=NO) == [450, 900, 1350]


def test_a_rule_that_needs_a_rank_that_may_vary_says_so():
    with pytest.raises(BadInput, match="MatMul with x, whose rank may vary"):
        joint("float[] x", "y = MatMul (x, w)", {"x": X})
