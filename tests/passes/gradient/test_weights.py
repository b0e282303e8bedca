"""Which initializers are trained when the user names none."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from lowtide.contract.errors import BadInput
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.shapes import infer_shapes
from lowtide.graph.onnx.tensor_info import TensorInfo
from lowtide.passes.gradient import default_weights

RANDOM = np.random.default_rng(0).normal(size=(8, 8))
POSITIONS = np.arange(8)
ANGLES = POSITIONS[:, None] / 1e4 ** (np.arange(4) / 4)
SINUSOIDS = np.concatenate([np.sin(ANGLES), np.cos(ANGLES)], axis=1)
DISTANCES = np.abs(POSITIONS[:, None] - POSITIONS)
SIGNATURE = """
# inputs
p_w: PARAMETER target='w'
p_fc: PARAMETER target='fc.weight'
b_stored: BUFFER target='stored' persistent=True
x: USER_INPUT
"""


def model_with(op_type, data, dtype=np.float32):
    proto = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 18]>
        g (float[8, 8] x) => (float loss) {{
            h = MatMul (x, w)
            wide = Cast <to = 1> (stored)
            y = {op_type} (h, wide)
            loss = ReduceSumSquare <keepdims = 0> (y)
        }}""")
    for name, array in {"w": np.float32(RANDOM), "stored": np.asarray(data, dtype)}.items():
        proto.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return ir.from_proto(proto)


def weights_of(model):
    env = infer_shapes(model, {"x": TensorInfo(ir.DataType.FLOAT, (8, 8))})
    return default_weights(OnnxModel(model), env, "loss")


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    ("op_type", "data", "reason"),
    [
        ("Mul", np.tri(8), "a mask"),
        ("Mul", RANDOM > 0, "a mask"),
        ("Mul", POSITIONS < 5, "a mask"),
        ("Mul", np.eye(8), "a mask"),
        ("MatMul", np.tri(8).T, "a mask"),
        *(("Add", np.where(RANDOM > 0, 0, low), "a mask") for low in (-np.inf, -1e4, -100)),
        ("Add", np.where(np.tri(8), RANDOM, -6e4)[None], "a mask"),
        ("Add", SINUSOIDS, "a table"),
        ("Add", SINUSOIDS[[3, 1, 0, 7, 2, 2, 5, 4]] * (POSITIONS[:, None] > 0), "a table"),
        ("Mul", np.cos(np.tile(ANGLES, 2))[None, None], "a table"),
        ("Mul", 1e4 ** -(POSITIONS / 8), "a table"),
        ("Mul", POSITIONS, "a table"),
        ("Add", -DISTANCES * np.array([0.5, 0.25])[:, None, None], "a table"),
        ("Mul", 0.125, "a scalar"),
    ],
)
def test_masks_and_tables_are_left_out(op_type, data, reason, dtype):
    weights = weights_of(model_with(op_type, data, dtype))
    assert (weights.trained, weights.left_out) == (["w"], {"stored": reason})


@pytest.mark.parametrize(
    ("op_type", "data"),
    [
        ("Mul", np.ones(8)),
        ("Mul", np.full(8, 1e-6)),
        ("Mul", 1 + RANDOM[0] / 1000),
        ("Mul", [0.5]),
        ("Add", np.zeros(8)),
        ("Add", np.zeros((1, 8, 8))),
        ("Add", POSITIONS // 4),
        ("Add", RANDOM / 50),
        ("Add", np.tile(RANDOM[0], (8, 1))),
        ("MatMul", np.eye(8)),
        ("MatMul", np.arange(64).reshape(8, 8) / 64),
    ],
)
def test_fresh_and_regular_weights_are_trained(op_type, data):
    assert weights_of(model_with(op_type, data)).trained == ["w", "stored"]


@pytest.mark.parametrize(
    ("kind", "data", "is_trained"),
    [("PARAMETER", np.tri(8), True), ("PARAMETER", 2, True), ("BUFFER", RANDOM, False)],
)
def test_the_exporters_record_of_a_value_decides(kind, data, is_trained):
    model = model_with("Mul", data)
    stored = model.graph.initializers["stored"]
    stored.metadata_props["pkg.torch.export.graph_signature.InputSpec.kind"] = kind
    assert ("stored" in weights_of(model).trained) == is_trained


@pytest.mark.parametrize(
    ("name", "origins", "is_trained"),
    [
        ("stored", "", False),
        ("val_0", "['fc.weight']", True),
        ("slice_1", "['stored', 'val_4']", False),
        ("mul_2", "['val_3']", False),
        ("fused", "", True),
    ],
)
def test_the_graphs_signature_decides_also_what_was_folded(name, origins, is_trained):
    model = model_with("Mul", RANDOM)
    model.graph.metadata_props["pkg.torch.export.ExportedProgram.graph_signature"] = SIGNATURE
    stored = model.graph.initializers["stored"]
    stored.name, stored.metadata_props["pkg.onnxscript.optimizer.folded_from"] = name, origins
    assert weights_of(model).trained == (["w", name] if is_trained else ["w"])


def test_what_was_left_out_is_named_if_nothing_remains():
    model = model_with("Mul", np.tri(8))
    model.graph.initializers["w"].const_value = ir.tensor(np.tri(8, dtype=np.float32))
    with pytest.raises(BadInput, match="no float weight but w and stored, taken as fixed"):
        weights_of(model)
