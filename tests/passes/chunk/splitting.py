"""Sizes a sketch as the pipeline does, and forces loops on it."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from lowtide.graph.onnx.files import load_model
from lowtide.graph.onnx.tensor_info import TensorInfo
from lowtide.passes.chunk.plan import Loop, Policy
from lowtide.passes.chunk.region import grow
from lowtide.passes.chunk.rewrite import rewrite
from lowtide.passes.chunk.rules import reductions_of
from lowtide.passes.chunk.scope import Scope
from lowtide.passes.chunk.sizes import Sizes
from tests.onnx_models import Sketch, saved, session

SWEEP = int(os.environ.get("LOWTIDE_SWEEP", "1"))
SAMPLE = {"n": 3, "h": 13, "w": 11, "p": 5}
OTHERS = (
    {"n": 1, "h": 1, "w": 1, "p": 0},
    {"n": 2, "h": 29, "w": 7, "p": 1},
    {"n": 7, "h": 8, "w": 16, "p": 3},
)
_EMPTY = {"n": 0, "h": 9, "w": 9, "p": 2}
_CRASH_IF_EMPTY = ("Einsum", "GroupQueryAttention", "MultiHeadAttention", "QAttention")
"""onnxruntime divides by zero on an empty batch, and takes the process with it."""
_NO_NESTING = Policy(2**60, 2**60)


class Draft(Sketch):
    """Its inputs' sizes are letters, which are dynamic or stand for the sample's."""

    def __init__(self, opset, seed, dynamic):
        super().__init__(opset, seed)
        self.dynamic, self.given = dynamic, {}

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def between(self, least, most, count=None):
        return self.random.integers(least, most + 1, count).tolist()

    def x(self, *shape, dtype=np.float32, within=None):
        name = f"x{len(self.given)}"
        self.given[name] = shape, dtype, within
        sizes = shape if self.dynamic else [SAMPLE.get(size, size) for size in shape]
        return self.input(name, *sizes, dtype=dtype)

    def with_axes(self, op_type, x, axes, **attributes):
        moved = 13 if op_type in ("Squeeze", "Unsqueeze", "ReduceSum") else 18
        if self.opset >= moved:
            return getattr(self, op_type)(x, axes, **attributes)
        return getattr(self, op_type)(x, axes=axes, **attributes)

    def size(self, x, axis):
        return self.Gather(self.Shape(x), [axis])

    def feeds(self, sizes):
        random = np.random.default_rng(0)
        return {
            name: random.uniform(
                *(within or (-1, 1)), [sizes.get(size, size) for size in shape]
            ).astype(dtype)
            for name, (shape, dtype, within) in self.given.items()
        }


@dataclass
class Subject:
    draft: Draft
    proto: onnx.ModelProto

    def __post_init__(self):
        original = session(self.proto, optimized=False)
        sample = self.draft.feeds(SAMPLE)
        self.answers = [(sample, original.run(None, sample))]
        fragile = any(node.op_type in _CRASH_IF_EMPTY for node in self.proto.graph.node)
        others = OTHERS if fragile else (*OTHERS, _EMPTY)
        for feeds in map(self.draft.feeds, others if self.draft.dynamic else ()):
            try:
                self.answers.append((feeds, original.run(None, feeds)))
            except Exception:  # The model itself does not take that size.
                continue

    def sized(self):
        with tempfile.TemporaryDirectory() as folder:
            model = load_model(saved(self.proto, Path(folder)))
        inputs = {
            name: TensorInfo(ir.DataType.from_numpy(array.dtype), array.shape)
            for name, array in self.draft.feeds(SAMPLE).items()
        }
        return model, Sizes.of(model.ir, inputs)

    def assert_matched_by(self, model, optimized=True):
        proto = ir.to_proto(model.ir)
        if all(node.domain or onnx.defs.has(node.op_type) for node in self.proto.graph.node):
            onnx.checker.check_model(proto, full_check=True)
        rewritten = session(proto, optimized)
        for feeds, wanted in self.answers:
            for want, got in zip(wanted, rewritten.run(None, feeds), strict=True):
                assert (got.shape, got.dtype) == (want.shape, want.dtype)
                want, got = want.astype(np.float64), got.astype(np.float64)
                scale = np.abs(want[np.isfinite(want)]).max(initial=1e-3)
                np.testing.assert_allclose(got, want, rtol=0, atol=1e-4 * scale)


def subject_of(draft, outputs, domains=()):
    proto = draft.model(*([outputs] if isinstance(outputs, str) else outputs), domains=domains)
    subject = Subject(draft, proto)
    for declared, answer in zip(proto.graph.output, subject.answers[0][1], strict=True):
        if not declared.type.tensor_type.HasField("shape"):
            declared.type.tensor_type.shape.dim.extend(
                [onnx.TensorShapeProto.Dimension()] * answer.ndim
            )
    return subject


def forced_loops(model, sizes, draft):
    """Each region that ends in the first output, and the model with a loop around it."""
    scope = Scope.of(model, sizes)
    root = model.ir.graph.outputs[0].producer()
    virtual = {node for node in scope.nodes if scope.output_bytes[node] > 64}
    for along in (*range(len(sizes[root.outputs[0]].shape)), *reductions_of(scope.op(root))):
        region = grow(scope, root, along, virtual)
        if region and region.extent.size > region.granule:
            step = region.granule * draft.pick(1, 1, 2, 3, 5)
            step = step if step < region.extent.size else region.granule
            loop = Loop(region, step, region.granule, root)
            yield region, rewrite(model, scope, _NO_NESTING, [loop]).model
