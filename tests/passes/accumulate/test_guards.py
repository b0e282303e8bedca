"""Micro-batches answer as the whole batch does on inputs that are unlike the sample."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from lowtide import BadInput
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.loader.normal_form import normalize
from lowtide.graph.onnx.shapes import infer_shapes
from lowtide.graph.onnx.tensor_info import TensorInfo
from lowtide.passes.accumulate.backward import MicroBatches
from lowtide.passes.gradient import with_gradients
from tests.onnx_models import assert_same_answers, session

MEAN = "square = Mul (y, y)  loss = ReduceMean <keepdims = 0> (square)"


def feeds_of(given):
    """A tuple is the shape of random floats."""
    random = np.random.default_rng(0)
    return {
        name: np.float32(random.normal(size=each)) if isinstance(each, tuple) else np.array(each)
        for name, each in given.items()
    }


def joint(inputs, defaults, nodes, sample, *backward):
    model = ir.from_proto(
        onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 18]>
        g ({inputs}) => (float loss) <float[2, 2] w = {{0.3, -0.7, 0.9, 0.2}} {defaults}> {{
            product = MatMul (x, w)  h = Tanh (product)  {nodes}  {MEAN}
        }}""")
    )
    normalize(model)
    known = {name: TensorInfo(ir.DataType.FLOAT, shape) for name, shape in sample.items()}
    env = infer_shapes(model, known)
    return ir.to_proto(with_gradients(OnnxModel(model), env, "loss", ["w"], None, *backward).ir)


CASES = {
    "either input broadcasts": (
        ("float[?, ?, 2] x, float[?, ?, 1] m", "", "y = Mul (h, m)"),
        {"x": (4, 3, 2), "m": (4, 3, 1)},
        [{"x": (1, 3, 2), "m": (7, 3, 1)}, {"x": (7, 3, 2), "m": (1, 1, 1)}],
    ),
    "an input of one row grows": (
        ("float[n, 2] x, float[k, 2] m", "", "y = Add (h, m)"),
        {"x": (4, 2), "m": (1, 2)},
        [{"x": (5, 2), "m": (5, 2)}, {"x": (1, 2), "m": (3, 2)}, {"x": (5, 2), "m": (1, 2)}],
    ),
    "a default gets a batch": (
        ("float[n, 2] x, float[k, 2] m", ", float[1, 2] m = {1, 2}", "y = Mul (h, m)"),
        {"x": (4, 2)},
        [{"x": (5, 2), "m": (5, 2)}, {"x": (5, 2)}],
    ),
    "an axis comes to be the batch's": (
        ("float[n, 2] x, int64[1] axes", ", int64[1] axes = {1}", "y = ReduceMax (h, axes)"),
        {"x": (4, 2)},
        [{"x": (5, 2), "axes": [0]}, {"x": (5, 2)}],
    ),
    "a slice comes to cut the batch": (
        ("float[n, 2] x", ", int64[1] a = {0}, int64[1] b = {6}", "y = Slice (h, a, b)"),
        {"x": (4, 2)},
        [{"x": (9, 2)}, {"x": (6, 2)}],
    ),
    "a squeeze drops other axes": (
        ("float[n, t, 2] x", "", "y = Squeeze (h)"),
        {"x": (4, 1, 2)},
        [{"x": (3, 1, 2)}, {"x": (5, 3, 2)}, {"x": (1, 1, 2)}],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_results_are_the_whole_batchs(case):
    text, sample, others = CASES[case]
    whole, looped = joint(*text, sample), joint(*text, sample, MicroBatches(2))
    for given in others:
        assert_same_answers(whole, looped, feeds_of(given), 1e-5)


@pytest.mark.parametrize(("rows", "trips"), [(7, 2), (1, 1)])
def test_the_batch_is_split_just_when_the_guards_hold(rows, trips):
    text, sample, _ = CASES["either input broadcasts"]
    looped = joint(*text, sample, MicroBatches(2))
    [loop] = (node for node in looped.graph.node if node.op_type == "Loop")
    looped.graph.output.add(name=loop.input[0])
    feeds = feeds_of({"x": (7, 5, 2), "m": (rows, 5, 1)})
    assert session(looped).run([loop.input[0]], feeds) == [trips]


def test_an_input_of_any_rank_is_refused():
    with pytest.raises(BadInput, match=r"can't split the batch: .*\bx\b"):
        joint("float[] x", "", "y = Neg (h)", {"x": (4, 2)}, MicroBatches(2))


def test_a_reshape_that_mixes_examples_at_other_sizes_is_refused():
    text = "float[n, t, 2] x", ", int64[2] rows = {-1, 6}", "y = Reshape (h, rows)"
    with pytest.raises(BadInput, match=r"\(Reshape\) mixes examples"):
        joint(*text, {"x": (4, 3, 2)}, MicroBatches(2))
