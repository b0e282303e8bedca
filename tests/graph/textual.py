"""Small models written in ONNX's text syntax."""

import onnx
import onnx_ir as ir
import onnxruntime

from lowtide.graph.onnx.files import load_model
from lowtide.graph.onnx.shapes import infer_shapes
from lowtide.graph.onnx.tensor_info import TensorInfo


def write(folder, text, *, opset=21, name="given"):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "ai.onnx.ml": 3, "local": 1]>'
    path = folder / f"{name}.onnx"
    onnx.save(onnx.parser.parse_model(f"{header} {text}"), path)
    return path


def parse(folder, text, *, opset=21):
    return load_model(write(folder, text, opset=opset))


def env_of(model):
    declared = {v.name: TensorInfo(v.dtype, v.shape.numpy()) for v in model.ir.graph.inputs}
    return infer_shapes(model.ir, declared)


def run(model, feeds):
    proto = ir.to_proto(model.ir)
    onnx.checker.check_model(proto)
    return onnxruntime.InferenceSession(proto.SerializeToString()).run(None, feeds)
