import pytest
from onnx import AttributeProto, TensorProto

from lowtide.contract.errors import BadInput
from lowtide.graph.onnx.files import load_model
from tests.fuzz.seeds import model

BRANCH = "t () => (p) { p = Neg(x) }"
CALLED = """<domain: "local", opset_import: ["": 21]> f <at> (a) => (b) {
    b = Softmax <axis: int = @at> (a) }"""


def load(folder, nodes, change=lambda graph: None):
    proto = model(f"g (float[2] x) => (y) <float[2] w = {{1, 2}}> {{ {nodes} }} {CALLED}")
    change(proto.graph)
    (folder / "m.onnx").write_bytes(proto.SerializeToString())
    return load_model(folder / "m.onnx")


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ("y = Einsum <equation = 1.0> (x)", "equation as FLOAT, not as STRING"),
        ("y = Identity()", "can't have 0 inputs"),
        ("y, z = Neg(x)", "can't have 2 outputs"),
        ('y = Add(x, "")', "lacks its input 1"),
        (f"y = If <then_branch = {BRANCH}> (x)", "lacks its attribute else_branch"),
        (f"y = If <then_branch = {BRANCH}, else_branch = [1.0]> (x)", "not as GRAPH"),
        (f'y = Loop <body = {BRANCH}> ("", "", x)', "needs a body with 3 inputs and 2 outputs"),
        ("y = Softmax <axis: int = @at> (x)", "but is in none"),
        ("y = local.f <at = 1.0> (x)", "at as FLOAT, not as INT"),
        ("y = local.f(x, x)", "can't have 2 inputs"),
    ],
)
def test_a_node_must_fit_its_operator(tmp_path, nodes, words):
    with pytest.raises(BadInput, match=words):
        load(tmp_path, nodes)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda g: setattr(g.initializer[0], "data_type", TensorProto.INT8), "does not hold"),
        (lambda g: g.node[0].attribute.add(name="t", type=AttributeProto.TENSOR), "unknown type"),
        (lambda g: g.node[0].device_configurations.add(), "device configuration"),
    ],
)
def test_a_part_that_could_not_be_read_or_written_later_is_refused(tmp_path, change, words):
    with pytest.raises(BadInput, match=words):
        load(tmp_path, "y = local.Unknown(x, w)", change)


def test_a_setting_must_be_text(tmp_path):
    def garble(graph):
        graph.node[0].attribute[0].s = b"i\xb6"

    with pytest.raises(BadInput, match="equation that is not UTF-8"):
        load(tmp_path, 'y = Einsum <equation = "i"> (x)', garble)


def test_what_onnx_does_not_know_is_left_to_the_runtime(tmp_path):
    assert len(load(tmp_path, "h = Neg <note = 1> (x) y = Unheard(h, h, h)").ir.graph) == 2
