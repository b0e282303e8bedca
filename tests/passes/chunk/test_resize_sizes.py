"""onnxruntime refuses a Resize if it knows the rank of its data, and not its sizes' length."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from lowtide.graph.onnx.files import load_model, save_model
from lowtide.graph.onnx.tensor_info import TensorInfo
from lowtide.passes.chunk import Chunk
from lowtide.passes.chunk.candidates import Chunking
from lowtide.passes.chunk.plan import Policy
from lowtide.passes.onnx_program import OnnxProgram, SizedModel
from tests.onnx_models import assert_same_answers

NETWORK = """
    <ir_version: 7, opset_import: ["": 11]>
    net (float[n, 1, 6, 6] x, float[32, 1, 1, 1] up, float[1, 32, 1, 1] down, float[{}] z)
        => (float[] y)
        <float[1, 1, 2, 2] table = {{1, 2, 3, 4}}, float[0] none = {{}}, int64[2] head = {{1, 1}},
         int64[1] two = {{2}}, int64[1] four = {{4}}>
    {{
        wide = Conv(x, up)
        narrow = Conv(wide, down)
        again = Conv(narrow, up)
        shape = Shape(again)
        image = Slice(shape, two, four)
        sizes = Concat<axis = 0>(head, image)
        places = Resize(table, none, none, sizes)
        placed = Add(again, places)
        scaled = Mul(placed, z)
        y = {}
    }}"""


def assert_chunks(folder, text, shapes):
    onnx.save(original := onnx.parser.parse_model(text), path := folder / "net.onnx")
    inputs = {name: TensorInfo(ir.DataType.FLOAT, shape) for name, shape in shapes.items()}
    program = OnnxProgram(sized=SizedModel(load_model(path), inputs))
    chunked = Chunk().apply(program, Chunking(Policy(10_000, 10_000), is_prepared=False)).program
    assert chunked.loops.outline
    random = np.random.default_rng(0)
    feeds = {name: random.random(shape, np.float32) for name, shape in shapes.items()}
    assert_same_answers(original, save_model(chunked.model, folder / "chunked"), feeds)


@pytest.mark.parametrize("z_shape", ["1, 1, 1, 1", ""], ids=["ranked", "with a fallback"])
@pytest.mark.parametrize("last", ["Conv(scaled, down)", "Identity(scaled)"])
def test_a_resize_behind_a_loop_still_loads(tmp_path, z_shape, last):
    """At opset 11, onnxruntime infers no rank for a loop's result."""
    shapes = {"x": (5, 1, 6, 6), "up": (32, 1, 1, 1), "down": (1, 32, 1, 1), "z": (1, 1, 1, 1)}
    assert_chunks(tmp_path, NETWORK.format(z_shape, last), shapes)


def test_a_resize_of_a_tensor_with_no_declared_rank_loads_within_a_loop(tmp_path):
    text = """
        <ir_version: 10, opset_import: ["": 21]>
        net (float[] x, float[32, 1, 1, 1] up, float[1, 32, 1, 1] down) => (float[] y)
            <int64[1] two = {2}, int64[1] four = {4}>
        {
            low = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)
            wide = Conv(low, up)
            shape = Shape(x)
            sizes = Slice(shape, two, four)
            high = Resize<axes = [2, 3]>(wide, , , sizes)
            y = Conv(high, down)
        }"""
    assert_chunks(tmp_path, text, {"x": (5, 1, 7, 7), "up": (32, 1, 1, 1), "down": (1, 32, 1, 1)})
