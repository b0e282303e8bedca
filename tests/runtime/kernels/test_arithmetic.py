"""Kernels against onnxruntime, on seeded random attributes, and with tiles of every size."""

import importlib
import tracemalloc
from functools import partial

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest

from lowtide.graph.onnx.traits import Trait
from lowtide.runtime.kernels import as_results, kernel_for, native_kernels
from lowtide.runtime.kernels.call import Call
from lowtide.runtime.kernels.elementwise import fused_kernel
from lowtide.runtime.kernels.tiles import tiles

OPSET = 23
TILED = (
    "attention convolution elementwise interpolation normalization pools products quantization "
    "reductions softmax"
)


@pytest.fixture(params=["usual tiles", "tiny tiles"])
def tiling(request, monkeypatch):
    if request.param == "tiny tiles":
        for name in TILED.split():
            module = importlib.import_module(f"lowtide.runtime.kernels.{name}")
            monkeypatch.setattr(
                module,
                "tiles",
                lambda call, shape, whole=(), *_, **__: tiles(call, shape, whole, 7),
            )
        monkeypatch.setattr("lowtide.runtime.kernels.elementwise.TILE_ELEMENTS", 7)


def floats(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


def octets(rng, *shape):
    return rng.integers(0, 256, shape, np.uint8)


def ints(rng, low, high, count):
    return rng.integers(low, high + 1, count).tolist()


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def model_of(op, inputs, attributes, outputs=1):
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    node = onnx.helper.make_node(op, names, [f"y{i}" for i in range(outputs)], **attributes)
    feeds = {name: x for name, x in zip(names, inputs, strict=True) if name}
    declared = [
        onnx.helper.make_tensor_value_info(
            n, onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape
        )
        for n, x in feeds.items()
    ]
    results = [onnx.ValueInfoProto(name=name) for name in node.output]
    graph = onnx.helper.make_graph([node], op, declared, results)
    opsets = [onnx.helper.make_opsetid("", OPSET)]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def run_onnxruntime(model, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def window(rng, rank, dilated=True):
    kernel = ints(rng, 1, 4, rank)
    return {
        "kernel_shape": kernel,
        "strides": ints(rng, 1, 3, rank),
        "dilations": ints(rng, 1, 2 if dilated else 1, rank),
        "pads": [int(rng.integers(length)) for length in kernel * 2],
    }


def convolution(op, rng):
    rank, groups = pick(rng, 1, 2, 2, 3), pick(rng, 1, 3)
    ins, outs = ints(rng, 1, 2, 2)
    attributes = window(rng, rank) | {"group": groups}
    if rng.random() < 0.3:
        del attributes["pads"], attributes["dilations"]
        attributes["auto_pad"] = pick(rng, "SAME_UPPER", "SAME_LOWER", "VALID")
        attributes["strides"] = list(map(min, attributes["strides"], attributes["kernel_shape"]))
    image = (2, groups * ins, *ints(rng, 7, 10, rank))
    filters = (groups * ins, outs) if op == "ConvTranspose" else (groups * outs, ins)
    weights = (*filters, *attributes["kernel_shape"])
    if op == "ConvInteger":
        return (
            op,
            [octets(rng, *image), octets(rng, *weights), octets(rng), octets(rng)],
            attributes,
        )
    bias = pick(rng, [], [floats(rng, groups * outs)])
    return op, [floats(rng, *image), floats(rng, *weights), *bias], attributes


def pool(op, rng):
    rank = pick(rng, 1, 2)
    attributes = window(rng, rank) | {"ceil_mode": pick(rng, 0, 1)}
    if op == "AveragePool":
        attributes["count_include_pad"] = pick(rng, 0, 1)
    outputs = pick(rng, 1, 2) if op == "MaxPool" else 1
    return op, [floats(rng, 2, 2, *ints(rng, 7, 11, rank))], attributes, outputs


def reduction(rng):
    name = pick(rng, "L1", "L2", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
    axes = rng.permutation(3)[: rng.integers(1, 4)] - pick(rng, 0, 3)
    x = floats(rng, *ints(rng, 1, 9, 3))
    return f"Reduce{name}", [x, axes], {"keepdims": pick(rng, 0, 1)}


def along_an_axis(rng):
    op = pick(rng, "Softmax", "Softmax", "LogSoftmax", "Hardmax", "ArgMax", "LpNormalization")
    return op, [30 * floats(rng, 3, 5, 37)], {"axis": pick(rng, 0, 1, -1, -1)}


def normalization(rng):
    x, by_channel = 10 + floats(rng, 2, 6, 3, 11), [floats(rng, 6), floats(rng, 6)]
    return pick(
        rng,
        ("LayerNormalization", [x, floats(rng, 11), floats(rng, 11)], {}),
        ("LayerNormalization", [x, floats(rng, 3, 11), floats(rng, 3, 11)], {"axis": 2}, 3),
        ("RMSNormalization", [x, floats(rng, 11)], {}),
        ("InstanceNormalization", [x, *by_channel], {}),
        ("GroupNormalization", [x - 10, *by_channel], {"num_groups": 2}),
        ("BatchNormalization", [x, *by_channel, floats(rng, 6), 1 + abs(floats(rng, 6))], {}),
        ("LRN", [x], {"size": 3, "alpha": 0.1}),
    )


def resize(rng):
    attributes = {
        "mode": pick(rng, "nearest", "linear", "cubic"),
        "coordinate_transformation_mode": pick(rng, "half_pixel", "asymmetric", "align_corners"),
        "nearest_mode": pick(rng, "floor", "round_prefer_floor"),
    }
    scales = np.array([1, 1, pick(rng, 0.5, 1.5, 2), pick(rng, 0.75, 2, 3)], np.float32)
    return "Resize", [floats(rng, 1, 2, 6, 8), None, scales], attributes


def grid_sample(rng):
    attributes = {
        "mode": pick(rng, "nearest", "linear"),
        "padding_mode": pick(rng, "zeros", "border", "reflection"),
        "align_corners": pick(rng, 0, 1),
    }
    return "GridSample", [floats(rng, 2, 3, 5, 6), floats(rng, 2, 4, 3, 2)], attributes


def product(rng):
    a, b = floats(rng, 2, 1, 9, 5), floats(rng, 3, 5, 8)
    large = [np.full((9, 700), 255, np.uint8), octets(rng, 700, 8), octets(rng), octets(rng, 8)]
    return pick(
        rng,
        ("MatMul", [a, b], {}),
        ("MatMul", [a[0, 0, 0], b], {}),
        ("Gemm", [a[0, 0], b[0].T.copy(), floats(rng, 8)], {"transB": 1, "alpha": 0.5}),
        ("Einsum", [a, b[None]], {"equation": "...ik,...kj->...ji"}),
        ("MatMulInteger", large, {}),
        ("DynamicQuantizeLinear", [a], {}, 3),
    )


def attention(rng):
    keys = [floats(rng, 2, heads := pick(rng, 1, 2, 4), 5, 8), floats(rng, 2, heads, 5, 8)]
    mask = pick(rng, [], [floats(rng, 5, 5)])
    return "Attention", [floats(rng, 2, 4, 5, 8), *keys, *mask], {"is_causal": pick(rng, 0, 1)}


def elementwise(rng):
    x = 4 * floats(rng, 3, 5, 13)
    unary = pick(rng, "Erf", "Gelu", "Sigmoid", "Softplus", "Mish", "Selu", "LeakyRelu", "Relu")
    return pick(rng, (unary, [x], {}), (unary, [x], {}), ("Sum", [x[0, 0], x, x[:, :1].copy()], {}))


CASES = {
    **{op: partial(convolution, op) for op in ("Conv", "ConvTranspose", "ConvInteger")},
    **{op: partial(pool, op) for op in ("MaxPool", "AveragePool", "LpPool")},
    **{case.__name__: case for case in (reduction, along_an_axis, normalization, resize)},
    **{case.__name__: case for case in (grid_sample, product, attention, elementwise)},
}


def test_every_elementwise_operator_has_a_kernel():
    assert native_kernels().keys() >= Trait.ELEMENTWISE.op_types


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_a_kernel_agrees_with_onnxruntime(name, tiling):
    for seed in range(24):
        op, inputs, attributes, *outputs = CASES[name](np.random.default_rng(seed))
        model, feeds = model_of(op, inputs, attributes, *outputs)
        expected = run_onnxruntime(model, feeds)
        node = ir.from_proto(model).graph[0]
        places = [np.full_like(y, 77) for y in expected]
        results = as_results(kernel_for(node, OPSET)(Call(np, node, OPSET, inputs, places)))
        assert results[0] is places[0]
        for result, y in zip(results, expected, strict=True):
            rtol, atol = (1e-4, 2e-5) if y.dtype.kind == "f" else (0, 0)
            note = f"{op} {attributes} {inputs[0].shape}"
            np.testing.assert_allclose(result, y, rtol, atol, err_msg=note, strict=True)


@pytest.mark.parametrize("op", ["Softmax", "Erf", "Relu"])
def test_compiled_loops_keep_infinities_and_nan(op):
    x = np.array([[-np.inf, 0, 1, -200], [np.nan, 1e-6, 0.17, 0.18]], np.float32)
    model, feeds = model_of(op, [x], {})
    node = ir.from_proto(model).graph[0]
    result = kernel_for(node, OPSET)(Call(np, node, OPSET, [x]))
    np.testing.assert_allclose(result, run_onnxruntime(model, feeds)[0], rtol=1e-5, atol=1e-30)


FUSED = """
<ir_version: 10, opset_import: ["" : 23, "local" : 1]>
main (float[3,5,13] x, float[13] b) => (float[3,5,13] y, {kind}[3,5,13] z) {{
    y, z = local.chain <slope = 0.3> (x, b)
}}
<domain: "local", opset_import: ["" : 23]>
chain <slope> (x, b) => (y, z) {{
    half = Constant <value = float {{0.5}}> ()
    scaled = Mul (b, half)
    shifted = Add (x, scaled)
    y = {first} (shifted)
    bent = {second} (y)
    z = {last} (bent, x)
}}
"""


@pytest.mark.parametrize(
    ("first", "second", "last"),
    [
        ("LeakyRelu <alpha: float = @slope>", "Erf", "Less"),
        ("Tanh", "Gelu", "Div"),
        ("Relu", "Erf", "Div"),
        ("Abs", "Sqrt", "Sub"),
        ("Neg", "Gelu", "Mul"),
    ],
)
def test_a_fused_kernel_may_write_over_its_input(first, second, last, tiling):
    kind = "bool" if last == "Less" else "float"
    rng = np.random.default_rng(0)
    x, b = floats(rng, 3, 5, 13), floats(rng, 13)
    proto = onnx.parser.parse_model(FUSED.format(first=first, second=second, last=last, kind=kind))
    expected = run_onnxruntime(proto, {"x": x, "b": b})
    model = ir.from_proto(proto)
    (function,) = model.functions.values()
    results = fused_kernel(function, OPSET)(Call(np, model.graph[0], OPSET, [x, b], [x, None]))
    assert results[0] is x
    for result, y in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, y, rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("op", "others", "attributes"),
    [
        ("Conv", [(4, 4, 3, 3)], {}),
        ("Conv", [(4, 1, 3, 3)], {"group": 4}),
        ("ConvTranspose", [(4, 4, 2, 2)], {}),
        ("AveragePool", [], {"kernel_shape": [2, 2]}),
        ("Softmax", [], {"axis": 1}),
        ("Mish", [], {}),
        ("ReduceL2", [], {}),
    ],
)
def test_temporaries_are_far_smaller_than_the_operand(op, others, attributes):
    inputs = [np.ones(shape, np.float32) for shape in [(1, 4, 1024, 1024), *others]]
    node = ir.from_proto(model_of(op, inputs, attributes)[0]).graph[0]
    place = kernel_for(node, OPSET)(Call(np, node, OPSET, inputs))
    assert allocated_bytes(Call(np, node, OPSET, inputs, [place])) < inputs[0].nbytes / 4


def test_adding_a_weight_in_place_copies_nothing():
    as_read_from_a_file = np.dtype(np.float32).newbyteorder("<")
    bias, x = np.ones(1024, as_read_from_a_file), np.ones((1024, 1024), np.float32)
    node = ir.from_proto(model_of("Add", [bias, x], {})[0]).graph[0]
    call = Call(np, node, OPSET, [bias, x], [x.reshape(-1).view(np.uint8)])
    assert allocated_bytes(call) < x.nbytes / 4
    assert (x == 2).all()


def allocated_bytes(call):
    kernel = kernel_for(call.node, call.opset)
    tracemalloc.start()
    try:
        kernel(call)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("op", "others", "attributes"),
    [
        ("Conv", [(6, 1, 3, 3)], {"group": 4}),
        ("Conv", [(4, 1, 3, 3), (2,)], {"group": 4}),
        ("Conv", [(4, 1, 3, 3)], {"group": 4, "dilations": [-1, 1]}),
        ("InstanceNormalization", [(8,), (4,)], {}),
    ],
)
def test_operands_that_do_not_fit_never_reach_a_compiled_loop(op, others, attributes):
    inputs = [np.ones(shape, np.float32) for shape in [(1, 4, 8, 8), *others]]
    node = ir.from_proto(model_of(op, inputs, attributes)[0]).graph[0]
    with pytest.raises(ValueError, match=r"n't fit|positive strides"):
        kernel_for(node, OPSET)(Call(np, node, OPSET, inputs))
