"""What a rule does not know of its operator is refused by name."""

import onnx
import onnx_ir as ir
import pytest

from lowtide.contract.errors import BadInput
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.shapes import infer_shapes
from lowtide.graph.onnx.tensor_info import TensorInfo
from lowtide.passes.gradient import with_gradients


def differentiated(node, opset=21):
    model = ir.from_proto(
        onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["" : {opset}]>
        g (float[2, 2] x, float[2] v) => (float loss) <int64[2] sizes = {{3, 4}}> {{
            {node}
            loss = ReduceSum <keepdims = 0> (y)
        }}""")
    )
    square = TensorInfo(ir.DataType.FLOAT, (2, 2))
    env = infer_shapes(model, {"x": square, "v": TensorInfo(square.dtype, (2,))}, {"y": square})
    return with_gradients(OnnxModel(model), env, "loss", ["x"], None)


@pytest.mark.parametrize(
    ("node", "form"),
    [
        ("y = Relu <slope = 0> (x)", "Relu with slope=0"),
        ('y = Gelu <approximate = "sigmoid"> (x)', "Gelu with approximate=sigmoid"),
        (
            'y = Resize <keep_aspect_ratio_policy = "not_larger"> (x, , , sizes)',
            "Resize with keep_aspect_ratio_policy=not_larger",
        ),
        (
            "h, y, z = BatchNormalization <training_mode = 1> (x, v, v, v, v)",
            "BatchNormalization through its output running_mean",
        ),
    ],
)
def test_an_unknown_form_is_named(node, form):
    with pytest.raises(BadInput, match=f"no gradient rule for {form}, which node"):
        differentiated(node)


def test_an_attribute_at_its_default_needs_no_rule():
    joint = differentiated('y = Resize <keep_aspect_ratio_policy = "stretch"> (x, , , sizes)')
    assert joint.ir.graph.outputs[1].name == "x.grad"


def test_a_layer_norm_from_before_its_standard_has_a_rule():
    joint = differentiated("y = LayerNormalization <axis = 1> (x, v, v)", opset=16)
    assert joint.ir.graph.outputs[1].name == "x.grad"
