"""Each rule against finite differences of the forward model, both run by onnxruntime."""

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest
from onnx import helper, numpy_helper

from lowtide.graph.onnx.files import load_model
from lowtide.graph.onnx.shapes import infer_shapes, unresolved
from lowtide.graph.onnx.tensor_info import TensorInfo
from lowtide.passes.gradient import with_gradients
from lowtide.passes.gradient.rules import RULES
from tests.passes.gradient.cases import CASES

GIVEN = {"n": 1, "m": 4, "one_or_n": 1}
OTHERS = [{"n": 2, "m": 5, "one_or_n": 1}, {"n": 2, "m": 3, "one_or_n": 2}]
STEP = 4e-3


def sized(shape, sizes):
    return tuple(sizes.get(each, each) for each in shape)


def free_inputs(case):
    return {f"x{at}": each for at, each in enumerate(case.inputs) if isinstance(each, tuple)}


def model_of(case, declared):
    """The loss is the sum of sin(y), so that every element of y has its own gradient."""
    names = ["" if each is None else f"x{at}" for at, each in enumerate(case.inputs)]
    outputs = [f"y{at}" for at in range(case.outputs)]
    nodes = [
        helper.make_node(case.op_type, names, outputs, **case.attributes),
        helper.make_node("Sin", ["y0"], ["waves"]),
        helper.make_node("ReduceSum", ["waves"], ["loss"], keepdims=0),
    ]
    graph = helper.make_graph(
        nodes,
        "case",
        [
            helper.make_tensor_value_info(name, 1, sized(shape, declared))
            for name, shape in free_inputs(case).items()
        ],
        [helper.make_tensor_value_info("loss", 1, ())],
        [
            numpy_helper.from_array(np.asarray(each), name)
            for name, each in zip(names, case.inputs, strict=True)
            if name and not isinstance(each, tuple)
        ],
    )
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", case.opset)], ir_version=10
    )


def runner(proto, *, is_random):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3

    def opened():
        return onnxruntime.InferenceSession(proto.SerializeToString(), options)

    session = opened()
    return lambda names, feeds: (opened() if is_random else session).run(names, feeds)


def sample(case, sizes):
    """No two numbers lie within a step of each other or of a kink."""
    shapes = {name: sized(shape, sizes) for name, shape in free_inputs(case).items()}
    counts = [int(np.prod(shape)) for shape in shapes.values()]
    count = sum(counts)
    spacing = max((0.9 if case.positive else 4) / count, 2.5 * STEP)
    grid = np.arange(count) * spacing + 0.4 if case.positive else np.arange(count) - count // 2
    grid = grid if case.positive else (grid + 0.37) * spacing
    parts = np.split(np.random.default_rng(0).permutation(grid), np.cumsum(counts)[:-1])
    return {
        name: (part + case.shift).astype(np.float32).reshape(shape)
        for (name, shape), part in zip(shapes.items(), parts, strict=True)
    }


def differences(run, feeds, name):
    def waves(at, step):
        moved = feeds[name].copy()
        moved[at] += step
        return np.asarray(run(["waves"], feeds | {name: moved})[0], np.float64)

    slopes = np.zeros(feeds[name].shape)
    for at in np.ndindex(slopes.shape):
        slopes[at] = (waves(at, STEP) - waves(at, -STEP)).sum() / (2 * STEP)
    return slopes


@pytest.mark.slow
@pytest.mark.parametrize("is_dynamic", [False, True], ids=["fixed", "dynamic"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.op_type)
def test_a_gradient_matches_finite_differences(case, is_dynamic, tmp_path):
    given, runs = (GIVEN, OTHERS) if is_dynamic else (OTHERS[0], OTHERS[:1])
    forward = model_of(case, {} if is_dynamic else given)
    onnx.save(forward, tmp_path / "case.onnx")
    model = load_model(tmp_path / "case.onnx")
    inputs = {
        name: TensorInfo(ir.DataType.FLOAT, sized(shape, given))
        for name, shape in free_inputs(case).items()
    }
    joint = with_gradients(model, infer_shapes(model.ir, inputs), "loss", list(inputs), None)
    assert not unresolved(joint.ir, infer_shapes(joint.ir, inputs))
    proto = ir.serde.serialize_model(joint.ir)
    onnx.checker.check_model(proto)

    forward.graph.output.append(helper.make_tensor_value_info("waves", 1, None))
    is_random = "seed" in case.attributes
    run_forward, run_joint = (runner(each, is_random=is_random) for each in (forward, proto))
    for sizes in runs:
        feeds = sample(case, sizes)
        gradients = run_joint([f"{name}.grad" for name in feeds], feeds)
        for name, gradient in zip(feeds, gradients, strict=True):
            expected = differences(run_forward, feeds, name)
            assert gradient.shape == expected.shape
            tolerance = 1e-3 * max(np.abs(expected).max(), 1)
            np.testing.assert_allclose(gradient, expected, atol=tolerance, err_msg=name)


def test_every_rule_has_a_case():
    assert set(RULES) == {case.op_type for case in CASES}
