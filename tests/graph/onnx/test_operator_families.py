"""Shapes through containers and onnxruntime's own operators, against what onnxruntime computes."""

import numpy as np
import onnx
import pytest

from lowtide.graph.onnx.files import load_model, save_model
from lowtide.graph.onnx.shapes import infer_shapes
from lowtide.graph.onnx.tensor_info import TensorInfo
from lowtide.passes.chunk.candidates import Chunker
from lowtide.passes.chunk.sizes import Sizes
from lowtide.solvers.effort import NEVER
from tests.onnx_models import Sketch, assert_same_answers, saved, session

MICROSOFT = "com.microsoft"

CONTAINERS = {
    "rows": lambda s, x: s.SequenceAt(s.SplitToSequence(x, axis=-1, keepdims=0), 1),
    "last piece": lambda s, x: s.SequenceAt(s.SplitToSequence(x, 2, axis=1), -1),
    "given pieces": lambda s, x: s.SequenceAt(s.SplitToSequence(x, [1, 4], axis=1), 1),
    "joined": lambda s, x: s.ConcatFromSequence(s.SplitToSequence(x, [1, 4], axis=1), axis=-1),
    "stacked": lambda s, x: s.ConcatFromSequence(s.SequenceConstruct(x, x), axis=-1, new_axis=1),
    "appended": lambda s, x: s.ConcatFromSequence(s.SequenceInsert(s.SequenceEmpty(), x), axis=0),
    "optional": lambda s, x: s.OptionalGetElement(s.Optional(x)),
}


def quantized(s, x):
    packed = s.random.integers(256, size=(48, 2, 16), dtype=np.uint8)
    settings = {"K": 64, "N": 48, "bits": 4, "block_size": 32}
    return s.MatMulNBits(x, packed, s.weight(96), domain=MICROSOFT, **settings)


def skip_norm(s, x):
    made = s.SkipLayerNormalization(x, s.Neg(s.Abs(x)), s.weight(64), outputs=4, domain=MICROSOFT)
    s.nodes[-1].output[1:3] = ["", ""]
    return s.Add(made[0], made[3])


CONTRIB = {
    "BiasGelu": lambda s, x: s.BiasGelu(x, s.weight(64), domain=MICROSOFT),
    "FastGelu": lambda s, x: s.FastGelu(x, s.weight(64), domain=MICROSOFT),
    "MatMulNBits": quantized,
    "SimplifiedLayerNormalization": lambda s, x: s.SimplifiedLayerNormalization(x, s.weight(64)),
    "SkipLayerNormalization": skip_norm,
    "LayerNormalization": lambda s, x: s.LayerNormalization(x, s.weight(64), s.weight(64)),
}


def loaded(model, folder):
    found = load_model(saved(model, folder))
    (x,) = found.ir.graph.inputs
    return found, infer_shapes(found.ir, {"x": TensorInfo(x.dtype, x.shape.numpy())})


@pytest.mark.parametrize("name", CONTAINERS)
def test_what_comes_out_of_a_container_has_its_shape(tmp_path, name):
    s = Sketch()
    model = s.model(CONTAINERS[name](s, s.input("x", 3, 5)))
    model.graph.output[0].type.CopyFrom(onnx.helper.make_tensor_type_proto(1, None))
    found, env = loaded(model, tmp_path)
    (want,) = session(model).run(None, {"x": np.ones((3, 5), np.float32)})
    assert env[found.ir.graph.outputs[0]].shape == want.shape


@pytest.mark.slow
@pytest.mark.parametrize("name", CONTRIB)
def test_a_loop_goes_through_onnxruntimes_own_operators(tmp_path, name):
    s = Sketch(opset=14)
    wide = CONTRIB[name](s, s.MatMul(s.input("x", 2, 256, 2), s.weight(2, 64)))
    model = s.model(s.ReduceMax(wide, axes=[2]), domains=[MICROSOFT])
    found, env = loaded(model, tmp_path)
    sizes = Sizes.of(found.ir, {value.name: env[value] for value in found.ir.graph.inputs})
    chunker = Chunker(found, sizes)
    (chunking, estimate), *_ = chunker.search(NEVER).items()
    best = chunker.rewrite(chunking)
    assert estimate.peak_bytes < 4 * 2 * 256 * 48
    x = s.random.normal(size=(2, 256, 2)).astype(np.float32)
    assert_same_answers(model, save_model(best.model, tmp_path / "out"), {"x": x})
