import tracemalloc

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

from lowtide.contract.errors import BadInput
from lowtide.contract.limits import MOST_GRAPH_NESTING
from lowtide.graph.onnx import writer
from lowtide.graph.onnx.files import OnnxModel, clone_model, load_model, save_model, weight_bytes
from lowtide.graph.onnx.structure import all_graphs, real_inputs
from tests.graph.textual import parse, write

WIDTH = 600


def vector(name, width=WIDTH):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, [width])


def weighted(width=WIDTH):
    """Weights as raw bytes, as packed floats, in a Constant and in a body."""
    a, b, c, d = np.random.default_rng(0).standard_normal((4, width), np.float32)
    node = helper.make_node
    then = helper.make_graph(
        [node("Add", ["s", "d"], ["t"])],
        "then",
        [],
        [vector("t", width)],
        [numpy_helper.from_array(d, "d")],
    )
    otherwise = helper.make_graph([node("Neg", ["s"], ["t"])], "else", [], [vector("t", width)])
    nodes = [
        node("Constant", [], ["c"], value=numpy_helper.from_array(c)),
        node("Sum", ["x", "a", "b", "c"], ["s"]),
        node("If", ["yes"], ["y"], then_branch=then, else_branch=otherwise),
    ]
    weights = [
        numpy_helper.from_array(a, "a"),
        helper.make_tensor("b", TensorProto.FLOAT, [width], b),
        numpy_helper.from_array(np.array(True), "yes"),
    ]
    graph = helper.make_graph(nodes, "g", [vector("x", width)], [vector("y", width)], weights)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
    helper.set_model_props(model, {"licence": "MIT"})
    return model, a + b + c + d


def saved(folder, model, *, external=False):
    folder.mkdir(exist_ok=True)
    onnx.save(model, folder / "model.onnx", save_as_external_data=external, location="w.bin")
    return folder / "model.onnx"


def answer(path):
    return onnxruntime.InferenceSession(path).run(None, {"x": np.zeros(WIDTH, np.float32)})[0]


@pytest.mark.parametrize("external", [False, True])
def test_a_round_trip_keeps_answers_metadata_and_layout(tmp_path, external):
    proto, expected = weighted()
    model = load_model(saved(tmp_path / "in", proto, external=external))
    before = ir.to_proto(model.ir)
    path = save_model(model, tmp_path / "out")
    np.testing.assert_allclose(answer(path), expected, atol=1e-6)
    onnx.checker.check_model(path)
    assert len(list(path.parent.iterdir())) == 1 + external
    assert onnx.load(path).metadata_props == proto.metadata_props
    assert ir.to_proto(model.ir) == before
    assert weight_bytes(model) == 4 * WIDTH * 4 + 1


def test_a_model_can_be_saved_over_its_own_file_again_and_again(tmp_path):
    proto, expected = weighted()
    model = load_model(saved(tmp_path, proto))
    for _ in range(2):
        np.testing.assert_allclose(answer(save_model(model, tmp_path)), expected, atol=1e-6)


def test_loading_cloning_and_saving_copy_no_weight(tmp_path):
    width = 1 << 19
    path = saved(tmp_path / "in", weighted(width)[0])
    tracemalloc.start()
    save_model(clone_model(load_model(path)), tmp_path / "out")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < width * 4 // 2


def test_a_model_too_large_for_protobuf_gets_external_data(tmp_path, monkeypatch):
    proto, expected = weighted()
    monkeypatch.setattr(writer, "MOST_INLINE_BYTES", 5000)
    path = save_model(load_model(saved(tmp_path / "in", proto)), tmp_path / "out")
    assert path.stat().st_size < 5000
    np.testing.assert_allclose(answer(path), expected, atol=1e-6)


def test_a_shared_tensor_is_written_once(tmp_path):
    model = load_model(saved(tmp_path / "in", weighted()[0]))
    weights = model.ir.graph.initializers
    weights["b"].const_value = weights["a"].const_value
    path = save_model(OnnxModel(model.ir, external_data=True), tmp_path / "out")
    assert path.with_suffix(".onnx.data").stat().st_size < 3.5 * WIDTH * 4
    np.testing.assert_array_equal(answer(path), answer(save_model(model, tmp_path / "inline")))


@pytest.mark.parametrize("dtype", [ir.DataType.INT4, ir.DataType.BFLOAT16, ir.DataType.BOOL])
def test_mapped_weights_of_unusual_types_read_back(tmp_path, dtype):
    array = (np.arange(4097) % 5).astype(dtype.numpy())
    proto = weighted()[0]
    proto.graph.initializer.append(numpy_helper.from_array(array, "odd"))
    odd = load_model(saved(tmp_path, proto)).ir.graph.initializers["odd"]
    np.testing.assert_array_equal(odd.const_value.numpy(), array)


def test_a_clone_shares_weights_and_nothing_else(tmp_path):
    model = load_model(saved(tmp_path, weighted()[0]))
    clone = clone_model(model)
    ours, theirs = (each.ir.graph.initializers["a"] for each in (model, clone))
    assert ours is not theirs
    assert ours.const_value is theirs.const_value
    assert ir.to_proto(clone.ir) == ir.to_proto(model.ir)


def test_loading_sorts_names_and_drops_stale_annotations(tmp_path):
    proto, expected = weighted()
    proto.graph.node.reverse()
    proto.graph.value_info.append(vector("s", 3))
    model = load_model(saved(tmp_path / "in", proto))
    nodes = [node for graph in all_graphs(model.ir) for node in graph]
    assert len({node.name for node in nodes} - {"", None}) == len(nodes)
    assert len({node.outputs[0].name for node in nodes}) == len(nodes)
    path = save_model(model, tmp_path / "out")
    onnx.checker.check_model(path, full_check=True)
    np.testing.assert_allclose(answer(path), expected, atol=1e-6)


def test_an_ir_3_model_stays_valid_when_it_gains_a_weight(tmp_path):
    proto = onnx.parser.parse_model(
        '<ir_version: 3, opset_import: ["": 9]>'
        "g (float[2] x, float[2] w = {1, 2}) => (float[2] y) { y = Add(x, w) }"
    )
    model = load_model(saved(tmp_path / "in", proto))
    assert [value.name for value in real_inputs(model.ir)] == ["x"]
    assert onnx.load(save_model(model, tmp_path / "same")).graph.input == proto.graph.input
    model.ir.graph.register_initializer(ir.val("new", const_value=ir.tensor([1])))
    onnx.checker.check_model(save_model(model, tmp_path / "grown"))


@pytest.mark.slow
def test_every_truncation_and_corruption_is_read_or_refused(tmp_path):
    whole = weighted(300)[0].SerializeToString()
    path = tmp_path / "model.onnx"
    for length in range(0, len(whole) - 30, 41):
        path.write_bytes(whole[:length])
        with pytest.raises(BadInput, match=r"empty|truncated"):
            load_model(path)
    rng = np.random.default_rng(0)
    whole, refused = weighted(2)[0].SerializeToString(), 0
    for at in range(len(whole)):
        path.write_bytes(whole[:at] + rng.bytes(1) + whole[at + 1 :])
        try:
            save_model(load_model(path), tmp_path / "out")
        except BadInput:
            refused += 1
    assert refused > len(whole) // 2


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("a = Add(x, y) y = Neg(a)", "cycle through"),
        ("y = Add(x, y)", "cycle through"),
        ("y = Add(x, ghost)", "ghost is missing"),
        ("a = Neg(x)", "Output y is missing"),
        ("y = Neg(x) y = Abs(x)", "y is defined twice"),
        (
            "y = If(x) <then_branch = t () => (a) { a = Neg(y) },"
            " else_branch = e () => (b) { b = Neg(x) }>",
            "cycle through",
        ),
    ],
)
def test_a_broken_graph_is_refused_by_its_cause(tmp_path, nodes, cause):
    with pytest.raises(BadInput, match=cause):
        parse(tmp_path, f"g (float x) => (float y) {{ {nodes} }}")


def test_an_input_that_is_also_an_output_keeps_its_shape(tmp_path):
    model = parse(tmp_path, "g (float[4, 2] x) => (float[?, ?] x) { }")
    assert model.ir.graph.inputs[0].shape == ir.Shape([4, 2])


def looping(tmp_path, given, condition):
    body = f"b (int64 i, bool c, float s) => (bool d, float r) {{ {condition} r = Neg(s) }}"
    nodes = f"t = Constant <value = bool {{1}}> () y = Loop({given}, x) <body = {body}>"
    return parse(tmp_path, f"g (float x, int64 n, bool go) => (float y) {{ {nodes} }}")


@pytest.mark.parametrize("given", ['"", t', '"", ""'])
@pytest.mark.parametrize("condition", ["d = Identity(c)", "d = Identity(t)"])
def test_a_loop_that_never_ends_is_refused(tmp_path, given, condition):
    with pytest.raises(BadInput, match="never ends"):
        looping(tmp_path, given, condition)


@pytest.mark.parametrize(
    ("given", "condition"),
    [("n, t", "d = Identity(c)"), ('"", go', "d = Identity(c)"), ('"", t', "d = Less(i, n)")],
)
def test_a_loop_that_may_end_is_read(tmp_path, given, condition):
    assert looping(tmp_path, given, condition).ir.graph[-1].op_type == "Loop"


def test_a_function_that_calls_itself_is_refused(tmp_path):
    text = """g (float x) => (float y) { y = local.f(x) }
        <domain: "local", opset_import: ["local": 1]> f (a) => (b) { b = local.f(a) }"""
    with pytest.raises(BadInput, match="calls itself"):
        parse(tmp_path, text)


def test_nesting_has_a_limit(tmp_path):
    def nested(depth):
        nodes = "y = Neg(x)"
        for _ in range(depth):
            nodes = f"y = local.With(x) <body = t () => (y) {{ {nodes} }}>"
        return write(tmp_path, f"g (float x) => (float y) {{ {nodes} }}")

    save_model(load_model(nested(MOST_GRAPH_NESTING)), tmp_path / "out")
    with pytest.raises(BadInput, match="nested more than"):
        load_model(nested(MOST_GRAPH_NESTING + 1))


def link_outside(data):
    data.symlink_to(data.rename(data.parent.parent / "elsewhere.bin"))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data.unlink(), "w.bin', which is missing"),
        (lambda data: data.write_bytes(b""), "empty"),
        (lambda data: data.write_bytes(data.read_bytes()[:-1]), "needs 2,400 bytes.*has 2,399"),
        (link_outside, "outside the model's folder"),
    ],
)
def test_damaged_external_data_is_refused(tmp_path, damage, cause):
    path = saved(tmp_path / "in", weighted()[0], external=True)
    damage(path.with_name("w.bin"))
    with pytest.raises(BadInput, match=cause):
        load_model(path)


@pytest.mark.parametrize("absolute", [False, True])
def test_external_data_must_lie_in_the_models_folder(tmp_path, absolute):
    proto = onnx.load(saved(tmp_path, weighted()[0], external=True), load_external_data=False)
    location = str(tmp_path / "w.bin") if absolute else "../w.bin"
    proto.graph.initializer[0].external_data[0].value = location
    (tmp_path / "in").mkdir()
    (tmp_path / "in/model.onnx").write_bytes(proto.SerializeToString())
    with pytest.raises(BadInput, match="outside the model's folder"):
        load_model(tmp_path / "in/model.onnx")
