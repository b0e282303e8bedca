"""The blocks that models are drawn from. Each takes a float tensor and gives one.

A block may assume what it likes of its input, because one that onnxruntime refuses is drawn again.
"""

import numpy as np
import onnx
from onnx import helper

from lowtide.graph.onnx.traits import MICROSOFT, Trait
from tests.fuzz.jobs.drafts import reads
from tests.fuzz.jobs.oracle import Refused
from tests.passes.chunk.operator_cases import CASES
from tests.passes.chunk.random_graphs import IMAGE_BLOCKS, TOKEN_BLOCKS

_FLOAT = onnx.TensorProto.FLOAT
_ATTEMPTS = 6
_MOST_DEPTH = 2
_FAR = 2**62
_NO_ROI = np.zeros(0, np.float32)
_STEPWISE = {"ArgMax", "ArgMin", "Ceil", "Floor", "Hardmax", "Round", "Sign", "TopK", "Where"}
_STEPWISE |= {"And", "Not", "Or", "QuantizeLinear", "Shrink", "Tan", "ThresholdedRelu", "Xor"}
"""Rounding may flip their results, so they get inputs that no arithmetic has touched."""

_ELEMENTWISE, _OTHER_OPERATORS = (
    sorted(Trait.ELEMENTWISE.op_types),
    sorted(CASES.keys() - Trait.ELEMENTWISE.op_types),
)

_ANY_SHAPE, _IMAGES, _TOKENS = [], [*IMAGE_BLOCKS], [*TOKEN_BLOCKS]


def _among(blocks, times=1):
    def enter(block):
        blocks.extend([block] * times)
        return block

    return enter


def extended(d, x):
    """`x` after one more block, or as it is deep within others or if several were refused."""
    shape = d.shape(x)
    own = _IMAGES if _is_image(shape) else _TOKENS if _is_tokens(shape) else _ANY_SHAPE
    for _ in range(_ATTEMPTS if d.depth <= _MOST_DEPTH else 0):
        with d.attempt():
            y = d.pick(*d.pick(own, _ANY_SHAPE))(d, x)
            if (array := d.array(y)).size < 8 or not (np.abs(array) < 1e4).all():
                raise Refused("Later blocks would show nothing.")
            return y
    return x


def narrowed(d, x):
    """Something much smaller, so that computing `x` in pieces saves memory."""
    shape = d.shape(x)
    if _is_image(shape) and d.chance(0.6):
        return d.Conv(x, d.weight(1, 4, d.pick(1, 1, 3), 1), pads=[d.pick(0, 1), 0] * 2)
    if _is_tokens(shape) and d.chance(0.6):
        return d.MatMul(x, d.weight(8, 1))
    op = d.pick("ReduceSum", "ReduceSum", "ReduceMean", "ReduceMax", "ReduceL2", "ReduceLogSumExp")
    axes = [int(np.argmax(shape))] if d.chance(0.5) else [_spelled(d, x, len(shape) - 1)]
    return d.with_axes(op, x, axes, keepdims=d.pick(0, 1))


def _is_image(shape):
    return len(shape) == 4 and shape[1] == 4


def _is_tokens(shape):
    return len(shape) == 3 and shape[2] == 8


def _axis(d, x):
    """Not the one that an image's or a sequence's weights are sized for."""
    shape = d.shape(x)
    return d.pick(
        *((0, 2, 2, 3) if _is_image(shape) else (0, 1) if _is_tokens(shape) else range(len(shape)))
    )


def _spelled(d, x, axis):
    return axis - len(d.shape(x)) if d.opset >= 11 and d.chance(0.4) else axis


def _at(d, x, axis, number, rest):
    return [number if each == axis else rest for each in range(len(d.shape(x)))]


def _scalar_size(d, x, axis):
    return d.Gather(d.Shape(x), np.int64(axis))


def _letters(d, x):
    """An input of these sizes has the shape of `x` in the sample, and often in other feeds."""
    shape = d.shape(x)
    likely = "n hw" if _is_image(shape) else "nh " if _is_tokens(shape) else "nhwhw"
    found = []
    for size, hint in zip(shape, likely.ljust(len(shape)), strict=False):
        fitting = [each for each in hint + "nhw" if d.sizes.get(each) == size and hint != " "]
        found.append(fitting[0] if fitting else str(size))
    return found


def _operand(d, x):
    """Each of its axes may broadcast, or be broadcast against."""
    sizes = [
        d.pick(f"{each}?", f"{each}?", each, 1) if each.isalpha() else d.pick(1, "1?", f"{each}?")
        for each in _letters(d, x)
    ]
    return d.x(*sizes[d.pick(0, 0, 0, 1, len(sizes) - 1) :])


def _flag(d, x):
    return d.pick(
        lambda: d.Greater(d.Cast(_scalar_size(d, x, _axis(d, x)), to=_FLOAT), d.pick(1.5, 7.5)),
        lambda: d.Greater(d.ReduceSum(d.x(2), keepdims=0), 0.0),
        lambda: d.setting(True, False, dtype=bool),
    )()


@_among(_ANY_SHAPE, 4)
def _broadcast(d, x):
    if d.chance(0.2):
        return d.Where(d.Greater(_operand(d, x), 0.0), x, d.pick(x, _operand(d, x)))
    return d.node(d.pick("Add", "Mul", "Sub", "Max", "Sum"), [x, _operand(d, x)][:: d.pick(1, -1)])


@_among(_TOKENS)
def _dynamically_quantized(d, x):
    """Its input is untouched, since a last bit could move a value by a whole step."""
    y = d.x("n", "h", 8)
    for shape in ((8, 64), (64, 8)):
        integers, scale, zero = d.DynamicQuantizeLinear(y, outputs=3)
        product = d.MatMulInteger(integers, d.random.integers(-9, 9, shape, np.int8), zero)
        y = d.Relu(d.Mul(d.Cast(product, to=_FLOAT), d.Mul(scale, 0.03)))
    return d.Add(x, y)


@_among(_IMAGES)
def _statically_quantized(d, x):
    """With scales that are powers of two, integer and float kernels give the same bits."""
    zero = d.pick(np.uint8(128), np.int8(0))
    y = d.DequantizeLinear(d.QuantizeLinear(d.x("n", 4, "h", "w"), 0.125, zero), 0.125, zero)
    for shape in ((16, 4, 3, 3), (4, 16, 3, 3)):
        weight = d.DequantizeLinear(d.random.integers(-3, 4, shape, np.int8), 0.0625, np.int8(0))
        y = d.QuantizeLinear(d.Conv(y, weight, pads=[1] * 4), 0.125, zero)
        y = d.DequantizeLinear(y, 0.125, zero)
    return d.Add(x, y)


@_among(_ANY_SHAPE, 2)
def _outer_product(d, x):
    last = -1 if d.opset >= 11 and d.chance(0.5) else len(d.shape(x))
    wide = d.Mul(d.with_axes("Unsqueeze", x, [last]), d.pick(d.weight(6, scale=1), d.x("p")))
    wide = extended(d, wide) if d.chance(0.5) else wide
    return d.with_axes("ReduceMean", d.Sin(wide), [len(d.shape(wide)) - 1], keepdims=0)


@_among(_ANY_SHAPE, 2)
def _skip_connection(d, x):
    """`x` waits while a wide tensor is made, so it is worth computing again."""
    kept = d.Sin(d.Mul(x, 1.5))
    return d.Add(d.Mul(extended(d, d.Tanh(kept)), 0.5), kept)


@_among(_ANY_SHAPE)
def _twice(d, x):
    """Like blocks are planned once. These two differ only in where their input comes from."""
    state = d.random.bit_generator.state
    y = d.Tanh(extended(d, x))
    d.random.bit_generator.state = state
    return extended(d, y)


@_among(_ANY_SHAPE, 2)
def _no_op_in_the_sample(d, x):
    """Or in every run: the simplify pass has to tell which."""
    shape, axis = d.shape(x), _axis(d, x)
    ones, order = [1] * len(shape), d.random.permutation(len(shape))
    return d.pick(
        lambda: d.Reshape(x, d.pick(d.Shape(x), [0] * len(shape), _at(d, x, axis, -1, 0))),
        lambda: d.Reshape(x, [*shape[:axis], -1, *shape[axis + 1 :]]),
        lambda: d.Expand(x, d.pick(ones, d.Shape(_operand(d, x)), _at(d, x, axis, shape[axis], 1))),
        lambda: d.Tile(x, d.setting(ones, _at(d, x, axis, 2, 1))),
        lambda: d.Slice(x, [0], d.setting([shape[axis]], [_FAR], [3]), [axis]),
        lambda: d.Slice(x, [-shape[axis]], d.size(_operand(d, x), 0), [axis]),
        lambda: d.Pad(x, d.setting([0] * 2 * len(shape), _at(d, x, axis, 1, 0) * 2)),
        lambda: d.Transpose(d.Transpose(x, perm=order.tolist()), perm=order.argsort().tolist()),
        lambda: d.Mul(x, d.setting(np.ones(ones), np.full(ones, 2), dtype=np.float32)),
        lambda: d.Add(d.setting([0], [0.5], [0] * shape[-1], dtype=np.float32), x),
        lambda: d.Cast(d.Cast(x, to=d.pick(_FLOAT, onnx.TensorProto.DOUBLE)), to=_FLOAT),
        lambda: d.Concat(d.Dropout(d.Identity(x)), axis=axis),
        lambda: d.Add(d.Sin(x), d.Mul(d.Sin(x), d.Cos(d.Neg(d.weight(1))))),
        lambda: d.Add(d.Mul(x, np.float32([0.5])), d.Sin(d.Mul(x, np.float32([0.5])))),
    )()


@_among(_ANY_SHAPE)
def _folded_constants(d, x):
    table = d.weight(3, d.shape(x)[-1] if _is_tokens(d.shape(x)) else 1)
    op = d.pick("Softmax", "LogSoftmax", "Erf", "Abs")
    cube = d.node(op, [d.Mul(d.weight(2, 3, 1), table)], **({"axis": 1} if "max" in op else {}))
    return d.Add(x, d.with_axes("ReduceMax", cube, [0, 1], keepdims=0))


@_among(_ANY_SHAPE, 2)
def _slice(d, x):
    axis = _axis(d, x)
    half = d.Div(d.size(x, axis), [2])
    start = d.pick(d.setting([0], [1], [2], [-5]), half)
    end = d.pick(d.setting([-1], [_FAR], [6], [9]), d.Sub(d.size(x, axis), [1]))
    if d.chance(0.15):
        return d.Slice(x, [-1], [-_FAR], [axis], d.setting([-1], [-2]))
    return d.Slice(x, start, end, [_spelled(d, x, axis)], d.setting([1], [1], [2]))


@_among(_ANY_SHAPE, 2)
def _pad(d, x):
    axis, mode = _axis(d, x), d.pick("constant", "constant", "edge", "reflect", "wrap")
    if d.chance(0.3):
        to_multiple = d.Mod(d.Neg(d.size(x, axis)), [d.pick(2, 4)])
        return d.Pad(
            x, d.Mul(to_multiple, _at(d, x, None, 0, 0) + _at(d, x, axis, 1, 0)), mode=mode
        )
    ends = [d.between(-1 if mode == "constant" else 0, 2, 2) for _ in range(3)]
    if d.opset >= 18 and d.chance(0.4):
        return d.Pad(x, d.setting(*ends), "", [_spelled(d, x, axis)], mode=mode)
    pads = (_at(d, x, axis, before, 0) + _at(d, x, axis, after, 0) for before, after in ends)
    return d.Pad(x, d.setting(*pads), *([0.5] if d.chance(0.3) else []), mode=mode)


@_among(_ANY_SHAPE)
def _tile_or_expand(d, x):
    axis = _axis(d, x)
    if d.chance(0.5):
        return d.Tile(x, d.setting(*(_at(d, x, axis, times, 1) for times in (1, 2, 3))))
    mean = d.with_axes("ReduceMean", x, [axis])
    rows = d.setting(*(_at(d, x, axis, size, 1) for size in (1, 4, 7)))
    return d.Expand(mean, d.pick(rows, d.Shape(x), d.Shape(_operand(d, x))))


@_among(_ANY_SHAPE, 2)
def _reshape(d, x):
    shape, axis = d.shape(x), _axis(d, x)
    zeros = [0] * axis

    def halves():
        split = d.Reshape(
            x,
            d.Concat(
                *(d.size(x, at) for at in range(axis)), d.setting([2, -1], [-1, 2], [1, -1]), axis=0
            ),
        )
        return d.Reshape(d.Softmax(split, axis=axis + 1), d.Shape(x))

    def rows():
        flat = d.Reshape(x, d.Concat([-1], d.size(x, len(shape) - 1), axis=0))
        return d.Reshape(extended(d, flat), d.Shape(x))

    def like_another():
        return d.Reshape(d.Sin(d.Flatten(x, axis=axis)), d.Shape(d.x(*_letters(d, x))))

    def any_rank():
        d.keeps_ranks = False
        return d.pick(
            lambda: d.Squeeze(x), lambda: d.Reshape(x, d.setting([*zeros, -1], [0, -1, 1], [-1]))
        )()

    return d.pick(halves, rows, like_another, any_rank, lambda: d.Reshape(x, [*zeros, -1]))()


@_among(_ANY_SHAPE)
def _transpose(d, x):
    order = d.random.permutation(len(d.shape(x)))
    turned = d.Transpose(x, perm=order.tolist()) if d.chance(0.8) else d.Transpose(x)
    return d.Transpose(extended(d, turned), perm=order.argsort().tolist())


@_among(_ANY_SHAPE, 2)
def _along_an_axis(d, x):
    axis = _spelled(d, x, d.between(0, len(d.shape(x)) - 1))
    return d.pick(
        lambda: d.Mul(d.Softmax(x, axis=axis), 4.0),
        lambda: d.LogSoftmax(x),
        lambda: d.CumSum(x, d.setting(axis, 0), exclusive=d.pick(0, 1), reverse=d.pick(0, 1)),
        lambda: d.Sub(x, d.with_axes(d.pick("ReduceMean", "ReduceMax"), x, [axis])),
        lambda: d.Sub(x, d.ReduceMean(x, d.setting([axis], [0], [-1]))),
        lambda: d.Sub(x, d.ReduceMin(x, keepdims=d.pick(0, 1))),
        lambda: d.LayerNormalization(x, d.x(*_letters(d, x)[axis:]), axis=axis, epsilon=0.01),
        lambda: d.Trilu(x, d.setting(0, 1, -2), upper=d.pick(0, 1)),
    )()


@_among(_ANY_SHAPE, 2)
def _concat_or_split(d, x):
    axis = _axis(d, x)
    if d.chance(0.5):
        sizes = [each if each.isalpha() else int(each) for each in _letters(d, x)]
        other = d.pick(lambda: d.Cos(x), lambda: d.x(*sizes[:axis], "p", *sizes[axis + 1 :]))()
        return d.Concat(*[x, other][:: d.pick(1, -1)], axis=_spelled(d, x, axis))
    if d.opset >= 13 and d.chance(0.5):
        head = d.setting([1], [2])
        parts = d.Split(
            x, d.Concat(head, d.Sub(d.size(x, axis), head), axis=0), axis=axis, outputs=2
        )
    else:
        parts = d.Split(x, axis=axis, outputs=2, **({"num_outputs": 2} if d.opset >= 18 else {}))
    return d.pick(lambda: d.Mul(*parts), lambda: d.Concat(*parts[::-1], axis=axis))()


@_among(_ANY_SHAPE, 2)
def _sized_by_data(d, x):
    axis = _axis(d, x)
    size = _scalar_size(d, x, axis)

    def chosen():
        return d.Greater(d.x(_letters(d, x)[axis]), -0.6)

    def counted():
        return d.Range(np.int64(0), d.setting(1, 5, 8, 11), np.int64(1))

    return d.pick(
        lambda: d.Gather(x, d.Reshape(d.NonZero(chosen()), [-1]), axis=axis),
        lambda: d.Compress(x, chosen(), axis=axis),
        lambda: d.Gather(x, d.Mod(counted(), size), axis=axis),
        lambda: d.Gather(x, d.Range(np.int64(0), size, d.setting(1, 2)), axis=axis),
        lambda: d.Gather(x, d.x(d.pick("p", "w"), dtype=np.int64, within=(-1.9, 0.9)), axis=axis),
        lambda: d.TopK(x, d.setting([1], [2], [5]), axis=axis, outputs=2)[0],
    )()


@_among(_ANY_SHAPE)
def _reads_sizes(d, x):
    axis = _axis(d, x)

    def places():
        return d.Range(np.int64(0), _scalar_size(d, x, axis), np.int64(1))

    number = d.pick(
        lambda: d.Size(x),
        lambda: d.Size(d.Shape(x)),
        lambda: d.Shape(x, start=-1),
        lambda: d.size(_operand(d, x), 0),
        lambda: d.Reshape(places(), _at(d, x, axis, -1, 1)),
        lambda: d.ConstantOfShape(d.Shape(_operand(d, x))),
    )()
    return d.Add(x, d.Sin(d.Cast(number, to=_FLOAT)))


@_among(_ANY_SHAPE)
def _products(d, x):
    rank = len(d.shape(x))
    turned = d.Transpose(x, perm=[*range(rank - 2), rank - 1, rank - 2])
    scores = d.MatMul(x, turned) if d.chance(0.7) else d.Einsum(x, x, equation="...qd,...kd->...qk")
    scores = _broadcast(d, scores) if d.chance(0.5) else scores
    values = d.x(*(f"{each}?" for each in _letters(d, x)[:-2]), *_letters(d, x)[-2:])
    return d.MatMul(d.Softmax(scores, axis=rank - 1), d.pick(x, values))


@_among(_ANY_SHAPE, 3)
def _branch(d, x):
    """From opset 11 on, the branches' shapes may differ, or agree only in the sample."""
    ranks, may_differ = set(), d.opset >= 11

    def arm():
        y = (
            d.pick(extended, extended, _slice, lambda d, x: d.Neg(x))(d, x)
            if may_differ
            else d.Mul(x, d.weight(1))
        )
        ranks.add(len(d.shape(y)))
        return [y]

    flag, arms = _flag(d, x), {"then_branch": d.body(arm), "else_branch": d.body(arm)}
    d.keeps_ranks &= len(ranks) == 1
    return d.If(flag, **arms)


@_among(_ANY_SHAPE, 2)
def _loop(d, x):
    """Its state may change its shape from trip to trip."""
    stacks = d.chance(0.3)

    def trip(number, going, state):
        y = d.Tanh(d.Add(extended(d, state), d.Cast(number, to=_FLOAT)))
        if len(d.shape(y)) != len(d.shape(x)):
            raise Refused("The state must keep its rank.")
        return [going, y, *([d.Mul(x, d.ReduceMean(y, keepdims=0))] if stacks else [])]

    trips = d.pick(
        lambda: d.setting(1, 2, 2, *([] if stacks else [0])),
        lambda: d.Div(_scalar_size(d, x, 0), np.int64(2)),
    )()
    if stacks and d.dynamic:  # ONNX leaves the shape of an empty stack open, where sizes vary.
        trips = d.Add(trips, np.int64(1))
    body = d.body(trip, trip=np.array(0), going=np.array(True), state=d.array(x))
    if not stacks:
        return d.Loop(trips, np.True_, x, body=body)
    return d.with_axes(
        "ReduceSum", d.Loop(trips, np.True_, x, body=body, outputs=2)[1], [0], keepdims=0
    )


@_among(_ANY_SHAPE)
def _loop_until(d, x):
    """An input's values decide how many rows it stacks."""
    axis, limit = _axis(d, x), d.x(within=(0, 4))

    def trip(number, going):
        count = d.Cast(number, to=_FLOAT)
        return [d.Less(count, limit), d.with_axes("ReduceMax", d.Sin(d.Add(x, count)), [axis])]

    stack = d.Loop("", np.True_, body=d.body(trip, trip=np.array(0), going=np.array(True)))
    order = [*range(1, axis + 1), 0, *range(axis + 1, len(d.shape(x)) + 1)]
    return d.with_axes("Squeeze", d.Transpose(stack, perm=order), [axis + 1])


@_among(_ANY_SHAPE)
def _sequence(d, x):
    axis = _axis(d, x)
    pieces = d.SplitToSequence(x, d.setting(2, 3), axis=axis)
    first = d.Cos(d.SequenceAt(pieces, d.setting(0, -1)))
    return d.ConcatFromSequence(d.SequenceInsert(pieces, first), axis=axis)


@_among(_ANY_SHAPE)
def _scan(d, x):
    def trip(total, row):
        y = extended(d, d.Add(row, total))
        return [d.ReduceMean(y, keepdims=0), y]

    axis = _axis(d, x)
    body = d.body(trip, total=np.array(0, np.float32), row=d.array(x).take(0, axis))
    axes = {"scan_input_axes": [axis], "scan_output_axes": [axis]}
    return d.Scan(0.5, x, body=body, num_scan_inputs=1, outputs=2, **axes)[1]


@_among(_ANY_SHAPE)
def _call(d, x):
    body = d.body(lambda: [d.Mul(d.Sigmoid(y := d.pick(extended, _broadcast)(d, x)), y)])
    inputs = reads(body.node)
    opsets = [helper.make_opsetid("", d.opset), helper.make_opsetid("local", 1)]
    opsets += [helper.make_opsetid(domain, 1) for domain in d.domains]
    name, outputs = d.fresh("Block"), [body.output[0].name]
    d.functions.append(helper.make_function("local", name, inputs, outputs, body.node, opsets))
    return d.node(name, inputs, domain="local")


@_among(_IMAGES, 8)
def operator_case(d, x=None):
    """Any operator that has an axis rule."""
    op = d.pick(*(_ELEMENTWISE if d.chance(0.15) else _OTHER_OPERATORS))
    op = "Attention" if d.opset >= 23 and d.chance(0.4) else op
    d.offered = None if op in _STEPWISE else x
    try:
        y = CASES[op](d, op)
    finally:
        unused, d.offered = d.offered, None
    y = d.Cast(y if isinstance(y, str) else d.pick(*y), to=_FLOAT)
    return d.Add(y, d.ReduceMean(x, keepdims=0)) if x and (unused or op in _STEPWISE) else y


@_among(_IMAGES, 5)
def _resize(d, x):
    grids = ("asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners")
    attributes = {
        "mode": d.pick("nearest", "nearest", "linear", "cubic"),
        "coordinate_transformation_mode": d.pick(*grids),
        "nearest_mode": d.pick("floor", "round_prefer_floor", "ceil"),
    }
    height, width = d.shape(x)[2:]
    if d.opset < 11 or d.chance(0.4):
        factors = ([1, 1, *each] for each in ((2, 2), (2, 2), (1, 1), (3, 1), (1.5, 2), (0.5, 0.5)))
        return d.Resize(x, _NO_ROI, d.setting(*factors, dtype=np.float32), **attributes)
    sizes = d.pick(
        lambda: d.setting([2 * height, 2 * width], [height, width], [9, 5]),
        lambda: d.Mul(d.Slice(d.Shape(x), [2], [4]), d.setting([2, 2], [3, 1])),
        lambda: d.Mul(d.Slice(d.Shape(d.x(1, 1, "h?", "w")), [2], [4]), [2, 1]),
    )()
    return _resized_to(d, x, sizes, attributes)


@_among(_IMAGES)
def _resized_positions(d, x):
    sizes = d.Slice(d.Shape(x), [2], [4])
    return d.Add(x, _resized_to(d, d.weight(1, 4, 3, 3), sizes, {"mode": "linear"}))


def _resized_to(d, x, sizes, attributes):
    no_scales = _NO_ROI if d.opset < 13 else ""
    if d.opset >= 18 and d.chance(0.3):
        return d.Resize(x, "", "", sizes, axes=[2, 3], **attributes)
    whole = d.Concat(d.Slice(d.Shape(x), [0], [2]), sizes, axis=0)
    return d.Resize(x, _NO_ROI, no_scales, whole, **attributes)


@_among(_IMAGES, 3)
def _decoder(d, x):
    """Its factor is 2 only at even sizes."""
    low = d.pick(
        lambda: d.Conv(x, d.weight(4, 4, 3, 3), strides=[2, 2], pads=[1] * 4),
        lambda: d.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=d.pick(0, 1)),
    )()
    wide = d.Conv(low, d.weight(12, 4, 1, 1))
    high = _fitted(d, wide, d.Slice(d.Shape(x), [2], [4]))
    y = d.Conv(d.Relu(high), d.weight(4, 12, 3, 3), pads=[1] * 4)
    return d.Add(x, y) if d.chance(0.5) else y


def _fitted(d, low, sizes):
    """Resized to a skip connection's size, or doubled and then padded or cropped to it."""
    grid = d.pick("half_pixel", "asymmetric", "align_corners")
    attributes = {"mode": d.pick("nearest", "linear"), "coordinate_transformation_mode": grid}
    if d.chance(0.6):
        return _resized_to(d, low, sizes, attributes)
    high = d.Resize(low, _NO_ROI, np.float32([1, 1, 2, 2]), **attributes)
    if d.chance(0.5):
        return d.Slice(high, [0, 0], sizes, [2, 3])
    missing = d.Sub(sizes, d.Slice(d.Shape(high), [2], [4]))
    return d.Pad(high, d.Concat([0, 0, 0, 0, 0, 0], missing, axis=0))


@_among(_IMAGES, 3)
def stack(d, x):
    """Windows that read windows, so that a loop has rows to carry from one trip to the next."""
    if d.shape(x)[2] < 14 and d.chance(0.5):
        x = d.Concat(x, d.Sin(x), d.Cos(x), axis=2)
    earlier = [d.Conv(x, d.weight(8, 4, 1, 1))]
    for _ in range(d.between(2, 5)):
        with d.attempt():
            y = d.pick(d.Tanh, d.Relu, d.Sigmoid, d.Cos)(_window(d, earlier[-1]))
            if d.chance(0.3):
                y = d.Add(y, d.pick(*(it for it in (y, *earlier) if d.shape(it) == d.shape(y))))
            if d.chance(0.1):
                y = d.pick(_broadcast, _reads_sizes, _pad, _slice)(d, y)
            if not d.array(y).size:
                raise Refused("The window is larger than the image.")
            earlier.append(y)
    return d.Conv(earlier[-1], d.weight(4, 8, 3, 3), pads=[1] * 4)


def _window(d, x):
    """Mostly one that keeps the image's size. It has 8 channels."""
    kernel = [d.pick(2, 3, 3, 3, 5), d.pick(1, 3, 3)]
    dilations = [d.pick(1, 1, 1, 2), 1]

    def padding(*dilations):
        spans = [(size - 1) * each for size, each in zip(kernel, dilations, strict=True)]
        before = [d.pick(span // 2, span // 2, d.between(0, span)) for span in spans]
        return [*before, *(span - each for span, each in zip(spans, before, strict=True))]

    def convolved(op="Conv", groups=1, **attributes):
        weight = d.weight(8, 8 // groups, *kernel, scale=0.2)
        return d.node(op, [x, weight, d.weight(8)], group=groups, **attributes)

    def pooled(op, **attributes):
        return d.node(op, [x], kernel_shape=kernel, pads=padding(1, 1), **attributes)

    if d.chance(0.6):
        return convolved(groups=d.pick(1, 1, 2, 8), dilations=dilations, pads=padding(*dilations))
    return d.pick(
        lambda: convolved(auto_pad=d.pick("SAME_UPPER", "SAME_LOWER", "VALID")),
        lambda: convolved(strides=[2, d.pick(1, 2)], pads=padding(1, 1)),
        lambda: convolved("ConvTranspose", pads=padding(1, 1)),
        lambda: d.ConvTranspose(x, d.weight(8, 8, 4, 1), strides=[2, 1], pads=[1, 0] * 2),
        lambda: pooled("MaxPool"),
        lambda: pooled("AveragePool", count_include_pad=d.pick(0, 1)),
        lambda: d.Resize(x, _NO_ROI, np.float32([1, 1, 2, 1]), mode=d.pick("nearest", "linear")),
        lambda: d.DepthToSpace(d.Conv(x, d.weight(32, 8, 1, 1)), blocksize=2),
    )()


@_among(_IMAGES, 2)
def _kernel_of_any_size(d, x):
    kernels = (d.random.normal(0, 0.3, (4, 4, size, 1)) for size in (1, 3, 5))
    padding = d.pick({"auto_pad": "SAME_UPPER"}, {"pads": [1, 0, 1, 0]}, {})
    return d.node(
        d.pick("Conv", "Conv", "ConvTranspose"),
        [x, d.setting(*kernels, dtype=np.float32)],
        **padding,
    )


@_among(_IMAGES)
def _as_tokens(d, x):
    rows = d.Transpose(d.Reshape(x, [0, 4, -1]), perm=[0, 2, 1])
    return d.MatMul(d.Slice(rows, [0], [24], [1]), d.weight(4, 8))


@_among(_TOKENS, 2)
def _masked_attention(d, x):
    """One sequence may meet many masks."""
    scores = d.MatMul(d.MatMul(x, d.weight(8, 8)), d.Transpose(x, perm=[0, 2, 1]))
    batch, rows, _ = _letters(d, x)
    mask = d.x(f"{batch}?", d.pick(1, f"{rows}?"), rows)
    masked = d.Where(d.Greater(mask, -0.6), scores, -1e9) if d.chance(0.5) else d.Add(scores, mask)
    return d.MatMul(d.Softmax(masked, axis=2), x)


@_among(_TOKENS, 2)
def _fused_layer(d, x):
    """As onnxruntime's transformer optimizer writes it. A mask of one column is ignored."""
    batch, rows, _ = _letters(d, x)
    shape = d.pick(None, [batch], [batch, f"{rows}?"])
    mask = d.x(*shape, dtype=np.int32, within=(1, 3)) if shape else ""
    settings = {"num_heads": 2, "unidirectional": d.pick(0, 1), "domain": MICROSOFT}
    attended = d.Attention(x, d.weight(8, 24), d.weight(24), mask, **settings)
    x = d.SkipLayerNormalization(attended, x, d.weight(8), epsilon=0.01, domain=MICROSOFT)
    wide = d.BiasGelu(d.MatMul(x, d.weight(8, 32)), d.weight(32), domain=MICROSOFT)
    return d.FusedMatMul(wide, d.weight(8, 32), transB=1, domain=MICROSOFT)


@_among(_TOKENS, 2)
def _feed_forward(d, x):
    if d.opset >= 17:
        x = d.LayerNormalization(x, d.weight(8), d.weight(8), epsilon=0.01)
    wide = d.Add(d.MatMul(x, d.weight(8, 32)), d.weight(32))
    return d.MatMul(d.Tanh(extended(d, wide)), d.weight(32, 8))
