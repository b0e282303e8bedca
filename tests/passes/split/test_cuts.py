import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx import TensorProto, helper

from lowtide.graph.onnx.files import load_model, save_model, weight_bytes
from lowtide.graph.onnx.tensor_info import TensorInfo
from lowtide.passes.split.cuts import TooFewPlaces, best_cuts
from lowtide.passes.split.stages import describe, fill_and_drain, stage_models
from tests.onnx_models import Sketch, saved, session

pytestmark = pytest.mark.slow


def rows(count, width=8):
    return {"x": np.random.default_rng(count).normal(size=(count, width)).astype(np.float32)}


def chained(paths, feeds):
    values = dict(feeds)
    for path in paths:
        stage = session(path)
        taken = {each.name for each in (*stage.get_inputs(), *stage.get_overridable_initializers())}
        answers = stage.run(None, {name: values[name] for name in taken & values.keys()})
        values.update(zip((each.name for each in stage.get_outputs()), answers, strict=True))
    return values


@pytest.fixture
def split(tmp_path):
    """Cuts a model for the first feeds, and holds the stages to its answers on all of them."""

    def run(model, stages, *feeds):
        inputs = {
            n: TensorInfo(ir.DataType.from_numpy(a.dtype), a.shape) for n, a in feeds[0].items()
        }
        cuts = best_cuts(load_model(saved(model, tmp_path)), inputs, {}, stages)
        cut = min(cuts, key=lambda each: each.rank)
        models = stage_models(cut)
        paths = [save_model(each, tmp_path / str(at)) for at, each in enumerate(models)]
        for path in paths:
            onnx.checker.check_model(path, full_check=True)
        for each in feeds:
            values = chained(paths, each)
            for output, want in zip(
                model.graph.output, session(model).run(None, each), strict=True
            ):
                np.testing.assert_allclose(values[output.name], want, atol=1e-5)
        told = describe(cut, models)
        assert [each.weight_bytes for each in told.stages] == list(map(weight_bytes, models))
        assert {each.name for each in model.graph.output} <= {
            name for stage in told.stages for name in stage.outputs
        }
        return told, list(map(onnx.load, paths))

    return run


def test_layers_are_shared_evenly_and_the_batch_stays_dynamic(split):
    s = Sketch()
    value = s.input("x", "batch", 8)
    for _ in range(6):
        value = s.Relu(s.MatMul(value, s.weight(8, 8)))
    told, files = split(s.model(value), 3, rows(2), rows(1), rows(5))
    assert [(each.weight_bytes, each.activation_bytes) for each in told.stages] == [(512, 128)] * 3
    assert told.crossing_bytes == [64, 64]
    batch, width = files[1].graph.input[0].type.tensor_type.shape.dim
    assert (batch.dim_param, width.dim_value) == ("batch", 8)


def test_a_tied_weight_lives_in_both_stages_and_its_transpose_never_crosses(split):
    s = Sketch()
    tied = s.weight(8, 8)
    turned = s.Transpose(s.Identity(tied))
    told, files = split(s.model(s.MatMul(s.MatMul(s.input("x", 2, 8), turned), turned)), 2, rows(2))
    assert [(each.name, each.stages) for each in told.layout] == [(tied, [0, 1])]
    assert [len(file.graph.input) for file in files] == [1, 1]
    assert [each.nodes for each in told.stages] == [3, 3]


def test_outputs_may_be_inputs_constants_or_read_again_and_dead_nodes_get_no_stage(split):
    s = Sketch()
    x = s.input("x", "batch", 8)
    s.Exp(x)
    early, weight = s.Relu(x), s.weight(4)
    model = s.model(s.Add(s.Tanh(early), early), early, s.Neg(weight))
    model.graph.output.append(model.graph.input[0])
    model.graph.output.append(helper.make_tensor_value_info(weight, TensorProto.FLOAT, [4]))
    told, _ = split(model, 3, rows(2), rows(3))
    assert [each.waiting_bytes for each in told.stages] == [0, 0, 64]
    assert told.crossing_bytes == [64, 128]
    with pytest.raises(TooFewPlaces, match=r"only 3 nodes.*at most 3 stages"):
        split(model, 4, rows(2))


def test_a_body_gets_what_it_captures_and_a_stage_only_its_own_functions(split):
    s = Sketch()
    x = s.input("x", "batch", 8)
    s.nodes.append(helper.make_node("Twice", [x], ["twice"], domain="local"))

    def branch(op, name):
        node = helper.make_node(op, ["twice", s.weight(8)], [name])
        result = helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", 8])
        return helper.make_graph([node], name, [], [result])

    test = s.Greater(s.ReduceSum(x, keepdims=0), 0.0)
    chosen = s.If(test, then_branch=branch("Add", "a"), else_branch=branch("Mul", "b"))
    model = s.model(chosen, domains=["local"])
    body = [helper.make_node("Add", ["i", "i"], ["o"])]
    model.functions.append(
        helper.make_function("local", "Twice", ["i"], ["o"], body, model.opset_import[:1])
    )
    told, files = split(model, 4, rows(2), rows(3), {"x": -rows(3)["x"]})
    assert "twice" in told.stages[-1].inputs
    assert sorted(len(file.functions) for file in files) == [0, 0, 0, 1]


def test_a_sequence_crosses(split):
    s = Sketch()
    pieces = s.SplitToSequence(s.input("x", "batch", 8), axis=1)
    told, files = split(s.model(s.ConcatFromSequence(pieces, axis=0)), 2, rows(2), rows(3))
    assert files[1].graph.input[0].type.HasField("sequence_type")
    assert told.crossing_bytes == [64]


def test_a_value_whose_rank_follows_the_sizes_does_not_cross(split):
    s = Sketch()
    model = s.model(s.ReduceSum(s.Squeeze(s.Relu(s.input("x", "batch", 8))), keepdims=0))
    model.graph.output[0].type.tensor_type.shape.SetInParent()
    told, _ = split(model, 2, rows(1), rows(3))
    assert told.stages[1].inputs == ["relu0:0"]
    with pytest.raises(TooFewPlaces, match="1 place for a cut"):
        split(model, 3, rows(1))


def test_a_size_that_a_branch_decides_is_not_declared(split):
    s = Sketch()
    x, flag = s.input("x", 2, 8), s.input("flag", dtype=bool)

    def branch(name, *parts):
        node = helper.make_node("Concat", parts, [name], axis=0)
        result = helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, 8])
        return helper.make_graph([node], name, [], [result])

    model = s.model(s.Relu(s.If(flag, then_branch=branch("a", x), else_branch=branch("b", x, x))))
    _, files = split(model, 2, *(rows(2) | {"flag": np.array(each)} for each in (True, False)))
    assert not files[1].graph.input[0].type.tensor_type.shape.dim[0].HasField("dim_value")


def test_a_size_that_a_default_decides_is_not_declared(split):
    s = Sketch()
    repeats = s.input(s.constant([1, 1]), 2, dtype=np.int64)
    model = s.model(s.Relu(s.Tile(s.input("x", 2, 8), repeats)))
    split(model, 2, rows(2), rows(2) | {repeats: np.array([3, 2])})


def test_axes_that_only_share_a_name_do_not_share_it_in_a_stage(split):
    s = Sketch()
    model = s.model(s.Relu(s.Add(s.input("x", "batch", 8), s.input("y", "batch", 8))))
    _, files = split(model, 2, *(rows(each) | {"y": rows(7)["x"]} for each in (7, 1)))
    assert helper.printable_type(files[1].graph.input[0].type) == "FLOAT, ?x8"


def test_an_input_of_any_rank_keeps_that_freedom(tmp_path):
    s = Sketch()
    s.inputs.append(helper.make_tensor_value_info("x", TensorProto.FLOAT, None))
    model = load_model(saved(s.model(last := s.Relu(s.Neg("x"))), tmp_path))
    (cut,) = best_cuts(model, {"x": TensorInfo(ir.DataType.FLOAT, (2, 8))}, {}, 2)
    paths = [save_model(each, tmp_path / str(at)) for at, each in enumerate(stage_models(cut))]
    assert chained(paths, {"x": np.float32([-1, 2])})[last].tolist() == [1, 0]


def test_a_quantized_operator_stays_whole(split):
    s = Sketch()
    scale, zero = s.constant(0.05), s.constant(np.int8(0))
    value = s.QuantizeLinear(s.input("x", 2, 8), scale, zero)
    for _ in range(2):
        weight = s.DequantizeLinear(s.random.integers(-9, 9, (8, 8), np.int8), scale, zero)
        product = s.MatMul(s.DequantizeLinear(value, scale, zero), weight)
        value = s.QuantizeLinear(product, scale, zero)
    _, files = split(s.model(s.DequantizeLinear(value, scale, zero)), 2, rows(2))
    assert [each.type.tensor_type.elem_type for each in files[1].graph.input] == [TensorProto.INT8]


def test_interleaved_branches_get_a_stage_each(split):
    s = Sketch()
    towers = [s.input("x", 2, 8)] * 2
    for _ in range(4):
        towers = [s.MatMul(each, s.weight(8, 8)) for each in towers]
    told, _ = split(s.model(*towers), 2, rows(2))
    assert told.crossing_bytes == [0]


def test_the_bubble_counts_filling_draining_and_imbalance():
    even, uneven = fill_and_drain([5.0] * 4), fill_and_drain([1.0, 3.0])
    assert (even.micro_batches, even.ticks) == (16, 19)
    assert even.bubble == pytest.approx(3 / 19) == even.balanced_bubble
    assert uneven.bubble == pytest.approx(1 - 8 * 4 / (2 * (1 + 8 * 3)))
