"""Builds small ONNX models, and runs them in onnxruntime with none of lowtide's own code."""

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper


class Sketch:
    """`sketch.Relu(x)` adds a node. Arrays and lists among its inputs become weights."""

    def __init__(self, opset=18, seed=0):
        self.opset = opset
        self.random = np.random.default_rng(seed)
        self.nodes, self.inputs, self.weights = [], [], []

    def input(self, name, *shape, dtype=np.float32):
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def weight(self, *shape, scale=None):
        scale = scale or max(np.prod(shape[1:] if len(shape) > 2 else shape[:1]), 1) ** -0.5
        return self.constant(self.random.normal(0, scale, shape).astype(np.float32))

    def constant(self, value):
        array = np.asarray(value, np.float32) if isinstance(value, float) else np.asarray(value)
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def __getattr__(self, op_type):
        def add(*inputs, outputs=1, **attributes):
            names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
            name = f"{op_type.lower()}{len(self.nodes)}"
            made = [f"{name}:{index}" for index in range(outputs)]
            self.nodes.append(helper.make_node(op_type, names, made, name, **attributes))
            return made[0] if outputs == 1 else made

        return add

    def model(self, *outputs, domains=()):
        results = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self.nodes, "sketch", self.inputs, results, self.weights)
        opsets = [
            helper.make_opsetid("", self.opset),
            *(helper.make_opsetid(d, 1) for d in domains),
        ]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        inferred = onnx.shape_inference.infer_shapes(model)
        for declared, found in zip(model.graph.output, inferred.graph.output, strict=True):
            declared.type.CopyFrom(found.type)
            if not declared.type.tensor_type.elem_type:
                declared.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
        return model


def session(model, optimized=True):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    if not optimized:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return ort.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def assert_same_answers(original, rewritten, feeds, tolerance=1e-4):
    pairs = zip(
        session(original).run(None, feeds), session(rewritten).run(None, feeds), strict=True
    )
    for want, got in pairs:
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        want, got = want.astype(np.float64), got.astype(np.float64)
        scale = np.abs(want[np.isfinite(want)]).max(initial=1e-30)
        np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * scale)


def saved(model, folder, name="model.onnx"):
    onnx.save(model, folder / name)
    return folder / name
