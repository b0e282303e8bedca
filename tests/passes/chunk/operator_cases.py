"""For each operator, a way to draw a node of it with random attributes."""

import numpy as np

from lowtide.graph.onnx.traits import Trait

CASES = {}


def case(*op_types):
    def enter(function):
        CASES.update(dict.fromkeys(op_types, function))
        return function

    return enter


def image(d, channels=4, **kind):
    return d.x("n", channels, "h", "w", **kind)


def operand(d, **kind):
    shapes = ("n", 4, "h", "w"), ("w",), (4, 1, 1), ("n", 1, "h", 1), ()
    return d.x(*d.pick(*shapes), **kind)


def as_bool(d, x):
    return d.Greater(x, 0.0)


@case(*Trait.ELEMENTWISE.op_types, "Dropout", "Identity")
def _unary(d, op):
    within = {"Acosh": (1, 3), "Log": (0.1, 2), "Sqrt": (0, 2), "Reciprocal": (1, 2)}
    return getattr(d, op)(image(d, within=within.get(op)))


@case("Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Mean", "Sum", "PRelu", "Greater", "Less")
@case("GreaterOrEqual", "LessOrEqual", "Equal")
def _binary(d, op):
    x = image(d, within=(0.5, 2))
    return getattr(d, op)(x, x if d.pick(0, 0, 1) else operand(d, within=(0.5, 2)))


@case("BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot", "BitShift", "Mod")
def _integer(d, op):
    kind = {"dtype": np.uint8, "within": (1, 7)}
    inputs = [image(d, **kind)] + ([] if op == "BitwiseNot" else [operand(d, **kind)])
    return getattr(d, op)(*inputs, **({"direction": "LEFT"} if op == "BitShift" else {}))


@case("And", "Or", "Xor")
def _logical(d, op):
    return getattr(d, op)(as_bool(d, image(d)), as_bool(d, operand(d)))


@case("Softmax", "LogSoftmax", "Hardmax", "LpNormalization", "ArgMax", "ArgMin")
def _along_an_axis(d, op):
    keep = {"keepdims": d.pick(0, 1)} if op.startswith("Arg") else {}
    return getattr(d, op)(image(d), axis=d.pick(1, 2, -1), **keep)


@case(*(f"Reduce{name}" for name in ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min")))
@case("ReduceProd", "ReduceSum", "ReduceSumSquare")
def _reduce(d, op):
    axes = d.pick([2], [-1], [0, 2], [1, 3])
    return d.with_axes(op, image(d, within=(0.8, 1.2)), axes, keepdims=d.pick(0, 1))


@case("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def _global(d, op):
    return getattr(d, op)(image(d))


def window(d, rank, dilated=True, automatic=("SAME_UPPER", "SAME_LOWER", "VALID")):
    kernel = d.between(1, 4, rank)
    attributes = {"kernel_shape": kernel, "strides": d.between(1, 3, rank)}
    if d.pick(0, 0, 0, 1):
        return attributes | {"auto_pad": d.pick(*automatic)}
    dilations = {"dilations": d.between(1, 2, rank)} if dilated else {}
    return attributes | dilations | {"pads": [d.between(0, size - 1) for size in kernel * 2]}


def convolved(d, x, rank=2, op="Conv"):
    attributes, group = window(d, rank), d.pick(1, 1, 2, 4)
    if op == "Conv" and "pads" in attributes and d.pick(0, 0, 1):
        attributes["pads"] = d.between(0, 5, 2 * rank)
    if op == "ConvTranspose" and "pads" in attributes:
        attributes["output_padding"] = [d.between(0, s - 1) for s in attributes["strides"]]
    weight = d.weight(4, 4 // group, *attributes["kernel_shape"])
    return getattr(d, op)(x, weight, d.weight(4), group=group, **attributes)


@case("Conv", "ConvTranspose")
def _conv(d, op):
    rank = d.pick(1, 2)
    return convolved(d, d.x("n", 4, *"hw"[:rank]), rank, op)


@case("MaxPool", "AveragePool", "LpPool")
def pooled(d, op, x=None):
    attributes = window(d, 2, dilated=op == "MaxPool" or d.opset >= 19)
    if "pads" in attributes and (op != "LpPool" or d.opset >= 18):
        ends = zip(
            attributes["pads"][2:], attributes["strides"], attributes["kernel_shape"], strict=True
        )
        # Before opset 22, ONNX's shape inference counts a window that lies wholly in the padding.
        inferable = d.opset >= 22 or all(pad + stride <= size for pad, stride, size in ends)
        attributes["ceil_mode"] = d.pick(0, 1) if inferable else 0
    if "auto_pad" in attributes:
        attributes["strides"] = list(map(min, attributes["strides"], attributes["kernel_shape"]))
    if op == "AveragePool":
        attributes["count_include_pad"] = d.pick(0, 1)
    return getattr(d, op)(x or image(d), **attributes)


@case("ConvInteger", "QLinearConv", "MatMulInteger", "QLinearMatMul")
def _quantized(d, op):
    attributes = window(d, 2) if "Conv" in op else {}
    x = d.x(*(("n", 4, "h", "w") if attributes else ("n", "h", 4)), dtype=np.uint8, within=(0, 9))
    weight = d.random.integers(0, 9, (4, 4, *attributes.get("kernel_shape", ())), np.uint8)
    zero = np.uint8(3)
    rest = (weight, zero) if "Integer" in op else (0.5, zero, weight, 0.5, zero, 0.25, zero)
    return getattr(d, op)(x, *rest, **attributes)


@case("Resize")
def resized(d, op="Resize", x=None):
    x, mode = x or image(d), d.pick("nearest", "linear", "cubic")
    grid = d.pick("asymmetric", "half_pixel", "half_pixel", "pytorch_half_pixel", "align_corners")
    rounding = d.pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
    none = np.zeros(0, np.float32)
    if d.pick(0, 0, 1):
        target = [none if d.opset < 13 else "", d.Mul(d.Shape(x), [1, 1, *d.between(1, 3, 2)])]
    else:
        target = [np.float32([1, 1, d.pick(0.25, 0.5, 1, 1.5, 2, 3), d.pick(0.5, 1, 2)])]
    return d.Resize(
        x, none, *target, mode=mode, coordinate_transformation_mode=grid, nearest_mode=rounding
    )


@case("Pad")
def padded(d, op="Pad", x=None):
    mode = d.pick("constant", "reflect", "edge")
    a, b, c, e = d.between(-2 if mode == "constant" else 0, 3, 4)
    return d.Pad(x or image(d), [0, 0, a, b, 0, 0, c, e], mode=mode)


@case("Slice")
def sliced(d, op="Slice", x=None):
    bounds = [d.pick(0, 1, 3, -6)], [d.pick(-1, -2, 10, 2**62)]
    return d.Slice(x or image(d), *bounds, [d.pick(2, -1)], [d.pick(1, 1, 2, 3)])


@case("Reshape")
def _reshape(d, op):
    x = image(d)
    computed = d.Concat(d.size(x, 0), [2, 2], d.Mul(d.size(x, 2), d.size(x, 3)), axis=0)
    rows = d.Concat([-1], d.size(x, 3), axis=0)
    return d.Reshape(x, d.pick([0, 0, -1], [-1], [0, 4, 0, 0, 1], computed, rows))


@case("MatMul")
def _matmul(d, op):
    return d.MatMul(image(d), d.x(*d.pick(("w", 5), ("w",), ("n", 1, "w", "h"), (4, "w", 3))))


@case("Gemm")
def _gemm(d, op):
    a, b = d.pick(1, -1), d.pick(1, -1)
    bias = d.x(*d.pick(("w",), ("h", 1), ("h", "w"), ()))
    operands = d.x(*("h", 5)[::a]), d.x(*(5, "w")[::b])
    return d.Gemm(*operands, bias, transA=int(a < 0), transB=int(b < 0), alpha=0.5)


@case("Einsum")
def _einsum(d, op):
    x = image(d)
    equation = d.pick("bhqd,bhkd->bhqk", "...qd,...kd->...kq", "abcd,abed", "abcd,abcd->ca")
    return d.Einsum(x, x, equation=equation)


@case("QuantizeLinear", "DequantizeLinear")
def _quantize(d, op):
    x = image(d) if op == "QuantizeLinear" else image(d, dtype=np.uint8, within=(0, 99))
    if d.opset < 13 or d.pick(0, 1):
        return getattr(d, op)(x, 0.125, np.uint8(7))
    return getattr(d, op)(x, np.float32([0.5, 0.25, 2, 1]), np.uint8([1, 2, 3, 4]), axis=1)


@case("Attention")
def attention(d, op="Attention"):
    packed, shared, cached = d.pick(0, 1), d.pick(1, 2, 4), d.pick(0, 0, 1)
    keys = "h" if cached else d.pick("h", "w")
    layout = ((4, "h", 6), (shared, keys, 6), (shared, keys, 2))
    inputs = [d.x("n", r, h * f) if packed else d.x("n", h, r, f) for h, r, f in layout]
    past = [d.x("n", shared, "p", features) for features in (6, 2)] if cached else []
    mask = ""
    if d.pick(0, 1):
        leading = d.pick((), ("n", 1), ("n", 4), (1, 4))
        mask = d.x(*leading, "h", keys)
        mask = d.Concat(d.x(*leading, "h", "p"), mask, axis=-1) if cached else mask
        mask = d.Greater(mask, -0.7) if d.pick(0, 1) else mask
    settings = {"q_num_heads": 4, "kv_num_heads": shared} if packed else {}
    settings |= d.pick({}, {"scale": 0.3}, {"softcap": 2.0})
    return d.Attention(
        *inputs, mask, *past, outputs=3 if cached else 1, is_causal=d.pick(0, 1), **settings
    )


@case("RotaryEmbedding")
def _rotary(d, op):
    x, heads = (d.x("n", "h", 24), {"num_heads": 4}) if d.pick(0, 1) else (d.x("n", 4, "h", 6), {})
    if d.pick(0, 1):
        angles = d.weight(40, 3), d.weight(40, 3), d.x("n", "h", dtype=np.int64, within=(0, 40))
    else:
        angles = d.x("n", "h", 3), d.x("n", "h", 3)
    return d.RotaryEmbedding(x, *angles, interleaved=d.pick(0, 1), **heads)


def indices(d, *shape):
    return d.x(*shape, dtype=np.int64, within=(0, 4))


def adding(d):
    return {"reduction": "add"} if d.opset >= 16 else {}


def weights(d, count):
    return [d.Abs(d.weight(4)) for _ in range(count)]


_ONE_LINERS = {
    "BatchNormalization": lambda d: d.BatchNormalization(image(d), *weights(d, 4)),
    "Cast": lambda d: d.Cast(image(d, within=(0, 9)), to=d.pick(2, 5, 6, 7, 9, 10, 11)),
    "CastLike": lambda d: d.CastLike(image(d), d.x(2, dtype=np.float64)),
    "Clip": lambda d: d.Clip(image(d), d.pick("", -0.5), 0.5),
    "Concat": lambda d: d.Concat(x := image(d), image(d), x, axis=d.pick(0, 1, -1)),
    "ConstantOfShape": lambda d: d.Add(x := image(d), d.ConstantOfShape(d.Shape(x))),
    "CumSum": lambda d: d.CumSum(image(d), np.int64(d.pick(1, -1)), reverse=d.pick(0, 1)),
    "DepthToSpace": lambda d: d.DepthToSpace(image(d, 8), blocksize=2, mode=d.pick("DCR", "CRD")),
    "Expand": lambda d: d.Add(x := image(d), d.Expand(operand(d), d.Shape(x))),
    "Flatten": lambda d: d.Flatten(image(d), axis=d.pick(0, 1, 2, -1)),
    "Gather": lambda d: d.Gather(d.x("h", 4, "w"), indices(d, *d.pick((), ("n", 2))), axis=1),
    "GatherElements": lambda d: d.GatherElements(image(d), indices(d, "n", 7, "h", "w"), axis=1),
    "GatherND": lambda d: d.GatherND(d.x(4, 4, "w"), indices(d, "n", "h", d.pick(1, 2))),
    "GridSample": lambda d: d.GridSample(image(d), d.x("n", "w", 5, 2)),
    "GroupNormalization": lambda d: d.GroupNormalization(image(d), *weights(d, 2), num_groups=2),
    "InstanceNormalization": lambda d: d.InstanceNormalization(image(d), *weights(d, 2)),
    "LRN": lambda d: d.LRN(image(d), size=3),
    "LayerNormalization": lambda d: d.LayerNormalization(d.x("n", "h", 4), *weights(d, 2)),
    "MeanVarianceNormalization": lambda d: d.MeanVarianceNormalization(image(d), axes=[2, 3]),
    "Not": lambda d: d.Not(as_bool(d, image(d))),
    "OneHot": lambda d: d.OneHot(
        indices(d, "n", "h"), np.int64(4), np.float32([0, 1]), axis=d.pick(0, 1, -1)
    ),
    "RMSNormalization": lambda d: d.RMSNormalization(d.x("n", "h", 4), *weights(d, 1)),
    "ScatterElements": lambda d: d.ScatterElements(
        d.x(4, "w"), indices(d, "h", "w"), d.x("h", "w"), **adding(d)
    ),
    "ScatterND": lambda d: d.ScatterND(d.x(4, "w"), indices(d, "h", 1), d.x("h", "w"), **adding(d)),
    "SpaceToDepth": lambda d: d.SpaceToDepth(d.Tile(image(d), [1, 1, 2, 2]), blocksize=2),
    "Split": lambda d: d.Split(
        image(d), axis=1, outputs=2, **({"num_outputs": 2} if d.opset >= 18 else {})
    ),
    "Squeeze": lambda d: d.with_axes("Squeeze", d.x("n", 1, "h", 1), d.pick([1], [-1, 1])),
    "Tile": lambda d: d.Tile(d.x("n", 1, "h"), d.pick([1, 5, 1], [2, 3, 1])),
    "TopK": lambda d: d.TopK(image(d), [2], axis=1, outputs=2),
    "Transpose": lambda d: d.Transpose(image(d), perm=d.random.permutation(4).tolist()),
    "Trilu": lambda d: d.Trilu(image(d), *d.pick([], [np.int64(-2)]), upper=d.pick(0, 1)),
    "Unsqueeze": lambda d: d.with_axes("Unsqueeze", image(d), d.pick([0], [2, -1])),
    "Where": lambda d: d.Where(as_bool(d, operand(d)), image(d), operand(d)),
}
CASES |= {op: lambda d, op: _ONE_LINERS[op](d) for op in _ONE_LINERS}
