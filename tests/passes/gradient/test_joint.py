import numpy as np
import onnx
import onnx_ir as ir
import pytest

from lowtide.contract.errors import BadInput
from lowtide.contract.options import Options
from lowtide.graph.onnx.files import load_model
from lowtide.graph.onnx.shapes import infer_shapes
from lowtide.graph.onnx.sizes import resolve_sizes
from lowtide.passes.gradient import with_gradients
from tests.onnx_models import Sketch, session
from tests.passes.gradient.networks import batch_of, transformer


@pytest.fixture
def joint(tmp_path):
    def differentiate(proto, weights=None, learning_rate=None, output=None, **dims):
        onnx.save(proto, tmp_path / "model.onnx")
        model = load_model(tmp_path / "model.onnx")
        env = infer_shapes(model.ir, resolve_sizes(model, Options(dims=dims), None))
        output = output or proto.graph.output[0].name
        result = with_gradients(model, env, output, weights, learning_rate)
        assert len(model.ir.graph) == len(proto.graph.node)
        serialized = ir.serde.serialize_model(result.ir)
        onnx.checker.check_model(serialized, full_check=True)
        return serialized

    return differentiate


def outputs(proto, feeds):
    names = [each.name for each in proto.graph.output]
    return dict(zip(names, session(proto).run(names, feeds), strict=True))


def test_a_transformer_with_tied_weights_is_right_at_another_size(joint):
    proto = joint(transformer("n", "t"), learning_rate=0.5, n=1, t=4)
    feeds = batch_of(3, 5)
    found = outputs(proto, feeds)
    defaults = {each.name: onnx.numpy_helper.to_array(each) for each in proto.graph.initializer}
    trained = [each.name for each in proto.graph.input if each.name in defaults]
    assert len(trained) == 23
    run = session(proto).run
    for name in trained:
        weight, gradient = defaults[name], found[f"{name}.grad"]
        np.testing.assert_allclose(found[f"{name}.next"], weight - 0.5 * gradient, atol=1e-6)
        step = 0.01 * gradient / (norm := np.linalg.norm(gradient))
        up, down = (run(["loss"], feeds | {name: weight + each})[0] for each in (step, -step))
        assert (up - down) / 0.02 == pytest.approx(norm, rel=0.01, abs=1e-4), name


def test_broadcasting_that_no_size_changes_is_settled_when_writing(joint):
    proto = joint(transformer("n", "t"), n=1, t=1)
    assert "NonZero" not in {node.op_type for node in proto.graph.node}


def test_statistics_and_scalars_are_not_trained_by_default(joint):
    s = Sketch()
    scale, bias, mean, variance = (s.constant(np.ones(2, np.float32)) for _ in range(4))
    y = s.BatchNormalization(s.input("x", 3, 2), scale, bias, mean, variance)
    proto = joint(s.model(s.ReduceSum(s.Mul(y, 2.0))))
    assert [each.name for each in proto.graph.output[1:]] == [f"{scale}.grad", f"{bias}.grad"]


def test_weights_may_share_a_gradient_or_have_none(joint):
    s = Sketch()
    a, b, flat = s.weight(2), s.weight(2), s.weight(2)
    total = s.Sum(s.input("x", 2), a, b, s.Floor(flat))
    found = outputs(joint(s.model(s.ReduceSum(total)), [a, b, flat]), {"x": np.ones(2, "f")})
    assert [found[f"{name}.grad"].tolist() for name in (a, b, flat)] == [[1, 1], [1, 1], [0, 0]]


def test_only_an_operator_on_the_path_needs_a_rule(joint):
    s = Sketch()
    early, late = s.weight(2, 2), s.weight(1)
    model = s.model(s.Mul(s.Det(s.Add(s.input("x", 2, 2), early)), late))
    with pytest.raises(BadInput, match="no gradient rule for Det, which node det1 needs"):
        joint(model)
    assert joint(model, [late]).graph.output[1].name == f"{late}.grad"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"output": "lost"}, "no output 'lost'"),
        ({"output": "mul0:0"}, r"mul0:0 is FLOAT\[2\], and a gradient needs one float"),
        ({"output": "reducesum2:0"}, "reducesum2:0 depends on no float weight"),
        ({"weights": ["w7"]}, "no float weight 'w7'"),
    ],
)
def test_a_bad_request_is_named(joint, arguments, message):
    s = Sketch()
    y = s.Mul(s.input("x", 2), s.weight(2))
    with pytest.raises(BadInput, match=message):
        joint(s.model(s.ReduceSum(y), y, s.ReduceSum("x")), **arguments)


def test_a_second_backward_pass_is_refused(joint):
    s = Sketch()
    once = joint(s.model(s.ReduceSum(s.Mul(s.input("x", 2), s.weight(2)))))
    with pytest.raises(BadInput, match=r"already has a value named w0\.grad"):
        joint(once)
