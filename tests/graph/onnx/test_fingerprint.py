import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx import helper, numpy_helper

from lowtide.graph.onnx.files import load_model
from lowtide.graph.onnx.fingerprint import model_hash, subgraph_hash
from lowtide.graph.onnx.shapes import infer_shapes
from lowtide.graph.onnx.tensor_info import TensorInfo
from lowtide.graph.onnx.weights import replace_tensors
from tests.graph.textual import parse
from tests.onnx_models import Sketch, saved
from tests.pipeline.checkpoints import fine_tuned

FLOAT = onnx.TensorProto.FLOAT


def branch(name, value, op_type, factor):
    weight = numpy_helper.from_array(np.float32([factor]), f"{name}.w")
    node = helper.make_node(op_type, [value, weight.name], [name], f"{name}.node")
    return helper.make_graph(
        [node], name, [], [helper.make_tensor_value_info(name, FLOAT, None)], [weight]
    )


def build(*, opset=18, width=8, alpha=0.1, weight=1.0, swapped=False, inner="Mul", **constants):
    """The constants that can be given change no shape at the sizes that are hashed."""
    constants = {"start": 0, "scale": 2.0, "threshold": 0.5, "end": 900.0} | constants
    sketch = Sketch(opset, seed=int(weight))
    x = sketch.MatMul(sketch.input("x", "rows", 8), sketch.weight(8, width))
    held = sketch.Constant(value=numpy_helper.from_array(np.float32([weight] * width)))
    x = sketch.Mul(sketch.Add(x, held), sketch.Constant(value_float=weight))
    pair = [x, sketch.LeakyRelu(sketch.Mul(x, weight), alpha=alpha)]
    x = sketch.Sub(*pair[:: -1 if swapped else 1])
    x = sketch.Slice(x, *(np.int32([at]) for at in (constants["start"], constants["start"] + 4, 1)))
    x = sketch.Slice(x, [0], sketch.Cast(np.float32([constants["end"]]), to=7), [0])
    x = sketch.Resize(x, "", np.float32([1, constants["scale"]]))
    large = sketch.Greater(sketch.ReduceSum(x, keepdims=0), constants["threshold"])
    bodies = {"then_branch": branch("a", x, inner, weight), "else_branch": branch("b", x, "Add", 2)}
    return sketch.model(sketch.If(large, **bodies))


@pytest.fixture
def hashed(tmp_path):
    def run(model, rows=4):
        loaded = load_model(saved(model, tmp_path)).ir
        return model_hash(
            loaded, infer_shapes(loaded, {"x": TensorInfo(ir.DataType.FLOAT, (rows, 8))})
        )

    return run


def test_weights_do_not_count_wherever_they_are_held(hashed):
    assert hashed(build(weight=3.0)) == hashed(build())


def test_names_and_doc_strings_do_not_count(hashed):
    sketch = Sketch()
    x = sketch.Add(sketch.input("x", "rows", 8), sketch.weight(8))
    bodies = {"then_branch": branch("a", x, "Mul", 2), "else_branch": branch("b", x, "Add", 2)}
    model = sketch.model(sketch.If(sketch.input("flag", dtype=bool), **bodies))
    other, _ = fine_tuned(model)
    other.graph.initializer.reverse()
    assert hashed(other) == hashed(model)


@pytest.mark.parametrize(
    "change",
    [
        {"opset": 19},
        {"width": 9},
        {"alpha": 0.2},
        {"swapped": True},
        {"inner": "Div"},
        {"start": 1},
        {"scale": 2.1},
        {"threshold": 0.6},
        {"end": 800.0},
    ],
    ids=str,
)
def test_structure_and_the_constants_that_decide_it_count(hashed, change):
    assert hashed(build(**change)) != hashed(build())


def test_sizes_count(hashed):
    assert hashed(build(), rows=5) != hashed(build())


def test_a_function_counts_by_its_nodes_and_the_constants_that_decide_there(hashed):
    def calling(name="Grow", op_type="Relu", scale=2.0):
        nodes = [
            helper.make_node("Resize", ["a", "", "s"], ["b"]),
            helper.make_node(op_type, ["b"], ["c"]),
        ]
        sketch = Sketch()
        x = sketch.input("x", "rows", 8)
        model = sketch.model(
            getattr(sketch, name)(x, np.float32([1, scale]), domain="own"), domains=["own"]
        )
        opsets = [helper.make_opsetid("", 18)]
        model.functions.append(helper.make_function("own", name, ["a", "s"], ["c"], nodes, opsets))
        return hashed(model)

    assert calling(name="Other") == calling()
    assert len({calling(), calling(op_type="Tanh"), calling(scale=2.01)}) == 3


def test_no_weight_is_read(tmp_path):
    sketch = Sketch()
    rows = sketch.Gather(sketch.weight(8, 8), sketch.constant(np.zeros(5000, np.int64)))
    model = load_model(saved(sketch.model(sketch.Add(sketch.input("x", 8), rows)), tmp_path)).ir
    before = model_hash(model, {})
    replace_tensors(model, lambda t: ir.LazyTensor(lambda: 1 / 0, dtype=t.dtype, shape=t.shape))
    assert model_hash(model, {}) == before


def test_subgraphs_hash_alike_if_they_differ_only_in_names_and_large_weights(tmp_path):
    def hashed(x="x", rows=2, large=1, small=1, second="w"):
        ones = ", ".join([str(large)] * 100)
        text = f"""g (float[{rows}, 100] {x}) => (float[?, 100] y)
            <float[100] v = {{{ones}}}, float[100] w = {{{ones}}}, float s = {{{small}}}> {{
            y = Sum({x}, v, {second}, s)
        }}"""
        return subgraph_hash(parse(tmp_path, text).ir)

    assert hashed() == hashed(x="other", large=2)
    assert len({hashed(), hashed(rows=3), hashed(small=2), hashed(second="v")}) == 4
