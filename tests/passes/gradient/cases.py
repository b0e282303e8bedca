"""One small use of an operator for each form that its gradient rule tells apart."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Case:
    """A tuple among the inputs is the shape of a float input, with names for dynamic sizes."""

    op_type: str
    inputs: tuple
    attributes: dict = field(default_factory=dict)
    opset: int = 18
    outputs: int = 1
    positive: bool = False
    shift: float = 0


def case(op_type, *inputs, opset=18, outputs=1, positive=False, shift=0, **attributes):
    return Case(op_type, inputs, attributes, opset, outputs, positive, shift)


def ints(*entries):
    return np.array(entries, np.int64)


def floats(*entries):
    return np.array(entries, np.float32)


X, IMAGE, CHANNEL = ("n", 3, "m"), ("n", 2, "m", 5), (2,)
LABELS = np.array([[0, 2], [1, 1], [2, 0]])
ANGLES = np.linspace(0, 1, 6, dtype=np.float32).reshape(3, 2)
UNARY = """
    Abs Atan Celu Cos Cosh Elu Erf Exp HardSigmoid HardSwish Identity LeakyRelu Mish Neg Relu
    Selu Sigmoid Sin Sinh Softplus Softsign Tanh Softmax LogSoftmax Flatten Transpose Trilu
    GlobalAveragePool GlobalMaxPool Dropout
    """.split()  # noqa: SIM905
REDUCTIONS = ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Sum", "SumSquare"]
WINDOWS = [
    {},
    {"pads": [1, 0, 1, 1], "strides": [2, 3]},
    {"auto_pad": "SAME_UPPER", "strides": [2, 2]},
    {"auto_pad": "SAME_LOWER"},
]

CASES = [
    *(case(name, X) for name in UNARY),
    *(case(name, X, positive=True) for name in ("Log", "Reciprocal", "Sqrt", "Tan")),
    case("Asinh", X),
    *(case(name, (2,), positive=True) for name in ("Acos", "Asin", "Atanh")),
    case("Acosh", (2,), positive=True, shift=1),
    case("Gelu", X, opset=20),
    case("Gelu", X, opset=20, approximate="tanh"),
    case("Swish", X, opset=24, alpha=1.5),
    case("Cast", X, to=1),
    case("CastLike", X, (1,)),
    case("Softmax", X, opset=11, axis=1),
    case("Dropout", X, np.float32(0.4), np.True_, seed=3),
    case("Dropout", X, np.float32(0.4), np.False_),
    *(case(name, ("n", 1, "m"), (3, 1)) for name in ("Add", "Sub", "Mul", "Max", "Min", "Mean")),
    case("Sum", X, X, ()),
    case("Mul", ("n", "m"), ("one_or_n", "m")),
    case("Div", X, ("m",), positive=True),
    case("Pow", X, (3, 1), positive=True),
    case("Pow", X, np.int64(3)),
    case("PRelu", X, (3, 1)),
    case("Clip", X, np.float32(-0.5), np.float32(0.6), opset=11),
    case("Clip", X, None, ()),
    case("Where", np.array([[True], [False], [True]]), X, ()),
    case("Expand", ("n", 1), ints(2, 1, 3)),
    case("MatMul", X, ("m", 2)),
    case("MatMul", ("n", 1, 2, "m"), (3, "m", 2)),
    case("MatMul", (2, 3), X),
    case("MatMul", X, ("m",)),
    case("MatMul", (3,), X),
    case("MatMul", ("m",), ("m",)),
    case("Gemm", ("n", 3), (2, 3), (2,), transB=1, alpha=0.5, beta=2.0),
    case("Gemm", (3, "n"), (3, 2), ("n", 1), transA=1),
    case("Einsum", X, ("n", 2, "m"), equation="...qd,...kd->...qk"),
    case("Einsum", X, (3, 2), equation="abc,bd->d"),
    case("Einsum", ("n", 3), (3, 2), equation="ij,jk"),
    *(case(f"Reduce{name}", X, ints(0, -1), keepdims=0, positive=True) for name in REDUCTIONS),
    case("ReduceMean", X, opset=11, axes=[-1]),
    case("ReduceSum", X, opset=11),
    case("ReduceSum", X, noop_with_empty_axes=1),
    case("CumSum", X, np.int64(2), exclusive=1),
    case("SoftmaxCrossEntropyLoss", (3, "m", 2), LABELS, opset=12),
    case("SoftmaxCrossEntropyLoss", (3, 3, 2), LABELS, floats(1, 2, 3), ignore_index=1),
    case("SoftmaxCrossEntropyLoss", (3, 3), ints(0, -100, 2), reduction="none", ignore_index=-100),
    case("NegativeLogLikelihoodLoss", (3, "m", 2), LABELS, reduction="sum"),
    case("NegativeLogLikelihoodLoss", (3, 3), ints(0, 9, 2), floats(1, 2, 3), ignore_index=9),
    case("LayerNormalization", X, ("m",), ("m",)),
    case("LayerNormalization", X, (3, "m"), axis=1),
    case("RMSNormalization", X, ("m",), opset=23),
    case("InstanceNormalization", IMAGE, CHANNEL, CHANNEL),
    case("GroupNormalization", ("n", 4, "m"), (4,), (4,), opset=21, num_groups=2),
    case("BatchNormalization", IMAGE, *[CHANNEL] * 4, positive=True, opset=11),
    case("BatchNormalization", IMAGE, *[CHANNEL] * 4, outputs=3, training_mode=1),
    case("Reshape", X, ints(0, -1)),
    case("Squeeze", ("n", 1, 2), ints(1)),
    case("Unsqueeze", X, opset=11, axes=[1]),
    case("Transpose", X, perm=[1, 2, 0]),
    case("Concat", X, ("n", 3, 2), X, axis=-1),
    case("Split", X, ints(1, 2), axis=1, outputs=2),
    case("SpaceToDepth", ("n", 2, 2, 4), blocksize=2),
    *(case("DepthToSpace", ("n", 8, "m", 1), blocksize=2, mode=mode) for mode in ("DCR", "CRD")),
    case("ScatterND", (3, "m"), np.array([[2], [0]]), (2, "m")),
    case("ScatterND", (3, "m"), np.array([[2], [2]]), (2, "m"), reduction="add"),
    case("Attention", *[("n", 2, "m", 2)] * 3, opset=23, is_causal=1),
    case("Attention", ("n", 4, 3, 2), *[("n", 2, "m", 2)] * 2, (3, "m"), opset=23, scale=0.4),
    case("Attention", *[("n", 2, 4)] * 3, np.tri(2) > 0, opset=23, q_num_heads=2, kv_num_heads=2),
    case("RotaryEmbedding", (1, 2, 3, 4), ANGLES[None], ANGLES[None] - 1, opset=23),
    case("RotaryEmbedding", (1, 2, 8), ANGLES, -ANGLES, LABELS[:1], opset=23, num_heads=2),
    case("Tile", X, ints(2, 1, 2)),
    case("Slice", X, ints(1, -2), ints(99, -1), ints(1, -1)),
    case("Slice", X, ints(-1, 0), ints(-99, 3), ints(2, 1), ints(-2, 2)),
    case("Slice", X, ints(-99), ints(1)),
    case("Pad", X, ints(0, 1, 2, 1, 0, 1)),
    case("Pad", X, ints(-1, 2), None, ints(2)),
    *(case("Pad", X, ints(0, 1, 2, 0, 2, 1), mode=mode) for mode in ("reflect", "edge")),
    case("Gather", X, np.array([[0, -1], [0, 1]]), axis=1),
    case("Gather", X, np.int64(-1), axis=2),
    case("Gather", (3, 2), LABELS, opset=11),
    case("TopK", X, ints(2), outputs=2),
    case("TopK", X, ints(1), outputs=2, axis=1, largest=0),
    case("ScatterElements", (3, "m"), np.array([[0, 2], [1, 0], [2, 1]]), (3, 2), axis=1),
    case("ScatterElements", (3, "m"), LABELS, (3, 2), reduction="add"),
    case("GatherElements", (3, "m"), LABELS, axis=1),
    case("GatherND", (3, "m", 2), np.array([[0, 1], [2, -1], [0, 1]])),
    case("GatherND", (3, "m", 2), LABELS[:, :1], batch_dims=1),
    case("Resize", IMAGE, None, floats(1, 1, 2, 1.5), nearest_mode="floor"),
    case("Resize", IMAGE, floats(), floats(1, 1, 2, 2), opset=11),
    case("Resize", IMAGE, None, None, ints(7, 3), axes=[2, 3], mode="linear"),
    *(case("Conv", IMAGE, (3, 2, 3, 2), (3,), **each) for each in WINDOWS),
    case("Conv", ("n", 4, "m"), (6, 2, 2), group=2, dilations=[2], strides=[3], pads=[1, 2]),
    case("Conv", IMAGE, (2, 1, 3, 3), group=2, pads=[1] * 4, opset=11),
    *(case("ConvTranspose", IMAGE, (2, 3, 3, 2), (3,), **each) for each in WINDOWS),
    case("ConvTranspose", X, (3, 2, 2), group=3, strides=[2], dilations=[3], output_padding=[1]),
    *(
        case(name, IMAGE, kernel_shape=[3, 2], **each)
        for name in ("MaxPool", "AveragePool")
        for each in [*WINDOWS, {"strides": [2, 2], "ceil_mode": 1}]
    ),
    case("AveragePool", IMAGE, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1),
]
