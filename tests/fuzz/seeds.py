"""Small valid inputs that use most of what each format has."""

import json
from functools import cache

import numpy as np
import onnx

BUFFER_LISTS = [
    b"id,lower,upper,size\na,0,2,300\nb,0,2,200\nc,2,4,400\n",
    b'n\r\nbuffer;start;end;size;alignment;offset;hint;gaps\r\n"a;1";0;9;1.024;8;;16;3-5@0:16 7-8'
    b"\r\nb;1;4;2,0E+01;1;64;;\r\n",
]
COST_GRAPH = b"""{"version": 1, "inputs": ["x"], "outputs": ["y"],
"values": {"x": {"bytes": 8}, "h": {"bytes": 96}, "v": {"alias_of": "h"}, "g": {"bytes": 32},
"y": {"bytes": 8}}, "nodes": [
{"name": "up", "op": "matmul", "inputs": ["x"], "outputs": ["h"], "cost": 3.5, "note": 1},
{"name": "flat", "inputs": ["h"], "outputs": ["v"], "cost": 0},
{"name": "draw", "inputs": [], "outputs": ["g"], "cost": 1, "recompute": false, "after": ["up"]},
{"name": "down", "inputs": ["v", "g"], "outputs": ["y"], "cost": 2}]}"""
FORM = (
    b'--b\r\nContent-Disposition: form-data; name="options"\r\n\r\n{}\r\n'
    b'--b\r\nContent-Disposition: form-data; name=graph; filename*=UTF-8\'\'%C3%A9; filename="a\\""'
    b"\r\nContent-Type: text/csv\r\n\r\nid\r\n--\r\n--b--\r\n"
)
OPTIONS = b"""{"budget": "50%", "max_overhead": "10%", "time_limit": 2.5, "target": "arena",
"dims": {"n": 8}, "shapes": {"x": [1, 3], "y": "2x2"}, "constants": {"c": [[1, 2.5]], "d": null},
"gradient": "loss", "gradient_weights": ["w"], "learning_rate": 0.1, "enable": ["chunk"],
"disable": "order", "strategy": {"applied": ["pack"], "disabled": [{"name": "fuse", "reason": ""}]},
"lifetime_threshold": "64KiB", "local_peak_threshold": 1, "alignment": 8, "seed": 1}"""
STEPS = json.dumps(
    {
        "steps": [
            {"op": "variable", "name": "x", "value": {"data": [[-1.0, 2.0], [0.5, "NaN"]]}},
            {"op": "constant", "name": "s", "value": {"data": [4], "dtype": "int64", "shape": [1]}},
            {"op": "Gemm", "name": "g", "inputs": ["x", "x", None], "attributes": {"transA": 1}},
            {"op": "Reshape", "name": "r", "inputs": ["g", "s"]},
            {"op": "Split", "name": "h", "inputs": ["r", {"data": [1, 3]}], "outputs": 2},
            {"op": "ConstantOfShape", "inputs": ["s"], "attributes": {"value": {"data": [1.0]}}},
            {"op": "ReduceSum", "name": "loss", "inputs": ["h:1"], "attributes": {"keepdims": 0}},
            {"op": "gradient", "inputs": ["loss", "x"]},
            {"op": "set", "name": "x", "inputs": ["g"]},
        ],
        "fetch": ["loss", "x.grad"],
    }
).encode()

TAKER = """g (float[n, m] x, int64[k] ids, string[1] s) => (float[k, m] y, string[1] t) {
    y = Gather(x, ids) t = Identity(s) }"""
BRANCHING = """g (float[2, 3] x, bool c) => (float[2, 3] y) <int64 trips = {3}> {
    h = Softmax(x)
    b = If(c) <then_branch = t () => (float[2, 3] p) { p = Neg(h) },
               else_branch = e () => (float[2, 3] q) { q = Add(h, x) }>
    y = Loop(trips, "", b) <body = l (int64 i, bool go, float[2, 3] a) => (bool on, float[2, 3] z) {
        on = Identity(go) z = Mul(a, h) }> }"""
_MODELS = [
    BRANCHING,
    """dynamic (float[n, 2, 4, 4] x) => (float[n, 8] y, float[n, 2, 8, 8] big)
    <float[2, 2, 1, 1] w = {1, 2, 3, 4}, float[4] scales = {1, 1, 2, 2}, int64[1] rest = {-1}> {
        c = Conv <strides = [1, 1], pads = [0, 0, 0, 0], group = 1> (x, w)
        p = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (c)
        big = Resize(c, "", scales)
        rows = Shape <end = 1> (p)
        shape = Concat <axis = 0> (rows, rest)
        y = Reshape(p, shape) }""",
    """g (float[3, 4] x, int64[2] ids) => (float[2, 3] y, float[3, 4] all)
    <int64[2] size = {4, 3}, int64 zero = {0}, int64 one = {1}, int64 three = {3}> {
        ones = ConstantOfShape <value = float[1] {1}> (size)
        wide = Tile(size, size)
        steps = Range(zero, three, one)
        m = local.f <rate = 2.0> (x, ones)
        e = Einsum <equation = "ij,jk->ik"> (m, m)
        g = Gather(e, steps)
        y = Gather <axis = 0> (g, ids)
        all = Scan <num_scan_inputs = 1, body = s (float[4] a) => (float[4] b) { b = Relu(a) }> (x)
    }
    <domain: "local", opset_import: ["": 21]> f <rate> (a, b) => (c) {
        k = Constant <value_float: float = @rate> () d = MatMul(a, b) c = Mul(d, k) }""",
]
_WEIGHTED = """g (float[2, 16] x) => (float[2, 16] y) <float[2, 16] h> {
    h = MatMul(x, w) r = local.Unknown(h) y = Gemm <transB = 1> (h, w) }"""


def model(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21, "local": 1]> {text}')


@cache
def models():
    external = onnx.ModelProto.FromString(with_external_data()["top/m.onnx"])
    return [*map(model, _MODELS), _weighted(), external]


@cache
def with_external_data():
    """The files of a zip, by name."""
    proto = _weighted()
    data = (weight := proto.graph.initializer[0]).raw_data
    onnx.external_data_helper.set_external_data(weight, "w.bin", offset=0, length=len(data))
    weight.ClearField("raw_data")
    return {"top/m.onnx": proto.SerializeToString(), "top/w.bin": data}


def _weighted():
    proto = model(_WEIGHTED)
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(16, dtype="f"), "w"))
    return proto
