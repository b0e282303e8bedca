"""The shapes of the operators that do arithmetic on sizes, as onnxruntime computes them.

A rule may take it that the node does not fail. Other operators only hand sizes on, and are left to
onnx's own inference, as is a node whose rule raises Undecided.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from functools import partial, reduce
from itertools import zip_longest

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.contrib import contrib_rule
from lowtide.graph.onnx.inference import MALFORMED
from lowtide.graph.onnx.operators import LEAST_FAR, is_operator, is_standard, spelled_out
from lowtide.graph.onnx.schemas import Operand, find_schema, named_shapes_by_onnx, signature_of
from lowtide.graph.onnx.symbolic.dims import (
    Dim,
    Undecided,
    ceil_div,
    floor_div,
    quotient,
)
from lowtide.graph.onnx.symbolic.solver import Solver
from lowtide.graph.onnx.symbolic.tensors import MOST_ENTRIES, Call, Partial, Shape
from lowtide.graph.onnx.traits import Trait
from lowtide.graph.rule_table import RuleTable

RULES = RuleTable[Callable[[Call], Sequence[Partial]]]()
"""Each gives a shape for each output."""

EXACT_IN_FLOAT = 1 << 24
_BEYOND_ANY_AXIS = 1 << 40
_TAKES_AXES = {*Trait.REDUCTION.op_types, "Squeeze", "Unsqueeze"}


def shapes_of(call: Call) -> Sequence[Partial | None]:
    """A shape for as many of the node's outputs as have a known rank."""
    node = call.node
    if is_standard(node) and (rule := RULES.get(node.op_type)):
        with suppress(Undecided, *MALFORMED):
            return rule(call)
    with suppress(Undecided, *MALFORMED):
        return _by_onnx(call) if find_schema(*call.operator[:3]) else _custom(call)
    return ()


def _by_onnx(call: Call) -> Sequence[Partial | None]:
    """onnx is given a name for each symbolic size, and hands those names on."""
    names: dict[Dim, str] = {}

    def operand(position: int, value: ir.Value) -> Operand:
        if (tensor := call.inputs[position]) is None:
            return call.env[value].dtype, None, None
        shape = call.shape(position)
        data = None if tensor.content_guards else tensor.data
        if position == 1 and call.node.op_type in _TAKES_AXES and call.solver.speculates:
            data = np.array(call.integers(1), np.int64)
        named = [s if isinstance(s, int) else names.setdefault(s, f"d{len(names)}") for s in shape]
        setting = data.tobytes() if data is not None and data.size <= MOST_ENTRIES else None
        return tensor.dtype, tuple(named), setting

    operands = [operand(at, v) if v else None for at, v in enumerate(call.node.inputs)]
    signature = signature_of(call.operator, ())._replace(inputs=tuple(operands))
    dims: dict[object, Dim] = {name: dim for dim, name in names.items()}
    return [
        None if shape is None else [s if isinstance(s, int) else dims.get(s) for s in shape]
        for shape in named_shapes_by_onnx(signature)
    ]


def _custom(call: Call) -> Sequence[Partial | None]:
    """What the file declares is all that defines most such operators. Only its ranks are used."""
    if rule := contrib_rule(call.node.domain, call.node.op_type):
        return [output and output.shape for output in rule(_ContribCall(**vars(call)))]
    for position in call.positions:
        call.shape(position)
    return [None if v.shape is None else [None] * len(v.shape) for v in call.node.outputs]


class _ContribCall(Call):
    """With what else the rules of contrib operators ask of a node."""

    def dtype(self, position: int = 0) -> ir.DataType:
        return self._tensor(position).dtype

    def broadcast(self, *shapes: Sequence[Dim]) -> Sequence[Dim]:
        return _broadcast(self.solver, shapes)

    def scalar_at_least(self, position: int, least: Dim) -> Dim | None:
        with suppress(Undecided):
            return self.solver.or_opaque(Solver.maximum, self.entries(position)[0], least)
        return None

    def shape_as(self, op_type: str, operands: int) -> Partial:
        return RULES[op_type](self)[0]


def _broadcast(solver: Solver, shapes: Iterable[Sequence[Dim]]) -> list[Dim]:
    columns = zip_longest(*map(reversed, shapes), fillvalue=1)
    return [reduce(solver.broadcast, column) for column in columns][::-1]


def _with(shape: Partial, axis: int, size: Dim | None) -> Partial:
    changed = list(shape)
    changed[axis] = size
    return changed


@RULES.rule(*Trait.ELEMENTWISE.op_types - {"Clip"})
def _elementwise(call: Call) -> Sequence[Partial]:
    return [_broadcast(call.solver, map(call.shape, call.positions))]


@RULES.rule("GroupNormalization", "MeanVarianceNormalization")
def _unchanged(call: Call) -> Sequence[Partial]:
    return [call.shape()]


@RULES.rule("MatMul", "MatMulInteger", "QLinearMatMul")
def _matmul(call: Call) -> Sequence[Partial]:
    a, b = call.shape(), call.shape(3 if call.node.op_type == "QLinearMatMul" else 1)
    columns = b[-1:] if len(b) > 1 else ()
    return [[*_broadcast(call.solver, (a[:-2], b[:-2])), *a[-2:-1], *columns]]


@RULES.rule("Einsum")
def _einsum(call: Call) -> Sequence[Partial]:
    shapes = list(map(call.shape, call.positions))
    operands, result = spelled_out(call.attr("equation"), list(map(len, shapes)))
    axes = [pair for each in zip(operands, shapes, strict=True) for pair in zip(*each, strict=True)]
    sizes = ([size for own, size in axes if own == label] for label in result)
    return [[reduce(call.solver.broadcast, each) for each in sizes]]


@RULES.rule("Attention")
def _attention(call: Call) -> Sequence[Partial]:
    def by_head(position: int, count: str) -> Shape:
        if len(shape := call.shape(position)) == 4:
            return shape
        return shape[0], call.attr(count), shape[1], floor_div(shape[2], call.attr(count))

    batch, heads, rows, _ = by_head(0, "q_num_heads")
    key, value = by_head(1, "kv_num_heads"), by_head(2, "kv_num_heads")
    total = key[2] + (call.shape(4)[2] if call.has(4) else 0)
    is_packed = len(call.shape()) == 3
    return [
        (batch, rows, heads * value[3]) if is_packed else (batch, heads, rows, value[3]),
        (batch, key[1], total, key[3]),
        (batch, value[1], total, value[3]),
        (batch, heads, rows, total),
    ]


@RULES.rule("Shape")
def _shape(call: Call) -> Sequence[Partial]:
    return [[len(call.shape()[call.attr("start") : call.attr("end")])]]


@RULES.rule("ConstantOfShape")
def _constant_of_shape(call: Call) -> Sequence[Partial]:
    return [call.entries(0)]


@RULES.rule("Expand")
def _expand(call: Call) -> Sequence[Partial]:
    return [_broadcast(call.solver, (call.entries(1), call.shape()))]


@RULES.rule("Tile")
def _tile(call: Call) -> Sequence[Partial]:
    return [[size * times for size, times in zip(call.shape(), call.entries(1), strict=True)]]


@RULES.rule("Range")
def _range(call: Call) -> Sequence[Partial]:
    (start,), (limit,), (step,) = call.entries(0), call.entries(1), call.integers(2)
    span = limit - start if step > 0 else start - limit
    return [[call.solver.or_opaque(_steps_in, span, abs(step))]]


def _steps_in(solver: Solver, span: Dim, step: int) -> Dim:
    return ceil_div(solver.maximum(span, 0), step)


@RULES.rule("TopK")
def _top_k(call: Call) -> Sequence[Partial]:
    return [_with(call.shape(), call.attr("axis", -1), call.entries(1)[0])] * 2


@RULES.rule("SequenceAt")
def _sequence_at(call: Call) -> Sequence[Partial]:
    """Exporters write a split as this, of a SplitToSequence."""
    maker = call.node.inputs[0] and call.node.inputs[0].producer()
    if not maker or not is_operator(maker, "SplitToSequence"):
        raise Undecided
    split = replace(call, node=maker, inputs=list(map(call.lookup, maker.inputs)))
    shape, axis = split.shape(), split.attr("axis", 0)
    if not split.has(1):
        rest = [size for at, size in enumerate(shape) if at != axis % len(shape)]
        return [_with(shape, axis, 1) if split.attr("keepdims", 1) else rest]
    sizes, (index,) = split.entries(1), call.integers(1)
    if split.shape(1):
        return [_with(shape, axis, sizes[index])]
    left = shape[axis] - index * sizes[0]
    size = call.solver.or_opaque(Solver.minimum, sizes[0], left) if index >= 0 else None
    return [_with(shape, axis, size)]


@RULES.rule("Flatten")
def _flatten(call: Call) -> Sequence[Partial]:
    shape, seam = call.shape(), call.attr("axis", 1)
    return [[math.prod(shape[:seam]), math.prod(shape[seam:])]]


@RULES.rule("Squeeze")
def _squeeze(call: Call) -> Sequence[Partial]:
    """Without axes, it drops each one that has a size of 1."""
    if call.has(1) or call.attr("axes") is not None:
        raise Undecided
    return [[size for size in call.shape() if not call.solver.equal(size, 1)]]


@RULES.rule("Reshape")
def _reshape(call: Call) -> Sequence[Partial]:
    solver, entries = call.solver, tuple(call.entries(1))
    if call.inputs[0] is None:
        return [[entry if isinstance(entry, int) and entry > 0 else None for entry in entries]]
    given = call.shape(), entries, call.attr("allowzero", 0)
    sizes = [solver.or_opaque(_reshaped, *given, axis) for axis in range(len(entries))]
    if not solver.speculates and any(size not in (*entries, *given[0]) for size in sizes):
        solver.note_elements(tuple(s for s in sizes if s is not None), solver.elements(given[0]))
    return [sizes]


def _reshaped(solver: Solver, shape: Shape, entries: Shape, allows_zero: int, axis: int) -> Dim:
    """A 0 copies the input's size, and a -1 takes what the other axes leave."""

    def stated(at: int) -> Dim:
        entry = entries[at]
        if not solver.at_least(entry, 0):
            raise Undecided
        if allows_zero or at >= len(shape) or quotient(shape[at], entry) is not None:
            return entry
        return entry if solver.at_least(entry, 1) else shape[at]

    if solver.at_least(entries[axis], 0):
        return stated(axis)
    rest = math.prod(stated(at) for at in range(len(entries)) if at != axis)
    # If the other axes hold nothing the node fails, or with allowzero onnxruntime picks a size.
    if rest == 0 or ((allows_zero or solver.speculates) and not solver.at_least(rest, 1)):
        raise Undecided
    return floor_div(solver.elements(shape), rest)


@RULES.rule("Concat")
def _concat(call: Call) -> Sequence[Partial]:
    columns = list(zip(*map(call.shape, call.positions), strict=True))
    axis = range(len(columns))[call.attr("axis")]
    common = partial(call.solver.or_opaque, _common)
    return [[sum(sizes) if at == axis else common(*sizes) for at, sizes in enumerate(columns)]]


def _common(solver: Solver, first: Dim, *others: Dim) -> Dim:
    """It takes a proof or a guard, because onnxruntime lets an empty operand have other sizes."""
    if not all(solver.equal(first, other) for other in others):
        raise Undecided
    return first


@RULES.rule("Split")
def _split(call: Call) -> Sequence[Partial]:
    shape, axis, count = call.shape(), call.attr("axis", 0), len(call.node.outputs)
    if not (sizes := call.entries(1) if call.has(1) else call.attr("split")):
        each = ceil_div(shape[axis], count)
        sizes = [each] * (count - 1) + [shape[axis] - each * (count - 1)]
        sizes = sizes if call.attr("num_outputs") else [floor_div(shape[axis], count)] * count
    return [_with(shape, axis, size) for size in sizes]


@RULES.rule("Slice")
def _slice(call: Call) -> Sequence[Partial]:
    starts, ends = call.entries(1), call.entries(2)
    steps = call.integers(4) if call.has(4) else [1] * len(starts)
    given = call.shape()
    shape: Partial = given
    for axis, *bounds in zip(call.axes(3, len(starts)), starts, ends, steps, strict=True):
        shape = _with(shape, axis, call.solver.or_opaque(_sliced, given[axis], *bounds))
    return [shape]


def is_past_the_end(index: Dim) -> bool:
    """Of any axis. onnxruntime takes the largest int32 for that too."""
    return isinstance(index, int) and (index == LEAST_FAR or index >= _BEYOND_ANY_AXIS)


def _sliced(solver: Solver, size: Dim, start: Dim, end: Dim, step: int) -> Dim:
    def clamped(index: Dim) -> Dim:
        if is_past_the_end(index):
            return size
        if is_past_the_end(-index):
            return 0
        if solver.at_least(index, 0):
            return solver.minimum(index, size)
        return solver.maximum(index + size, 0)

    if step > 0:
        return _steps_in(solver, clamped(end) - clamped(start), step)
    if (start == -1 or is_past_the_end(start)) and is_past_the_end(-end):
        return ceil_div(size, -step)
    raise Undecided


@RULES.rule("Pad")
def _pad(call: Call) -> Sequence[Partial]:
    shape, pads = list(call.shape()), call.entries(1)
    axes = call.axes(3, len(shape))
    for axis, front, back in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        shape[axis] += front + back
    return [shape]


@RULES.rule("DepthToSpace")
def _depth_to_space(call: Call) -> Sequence[Partial]:
    (batch, depth, height, width), block = call.shape(), call.attr("blocksize")
    return [[batch, floor_div(depth, block * block), height * block, width * block]]


@RULES.rule("SpaceToDepth")
def _space_to_depth(call: Call) -> Sequence[Partial]:
    (batch, depth, height, width), block = call.shape(), call.attr("blocksize")
    return [[batch, depth * block * block, floor_div(height, block), floor_div(width, block)]]


@RULES.rule("Resize")
def _resize(call: Call) -> Sequence[Partial]:
    given = call.shape()
    axes = call.axes(4, len(given))
    sizes: Partial = [None] * len(axes)
    if call.has(3) and call.shape(3) != (0,):
        if call.attr("keep_aspect_ratio_policy", "stretch") == "stretch":
            sizes = call.entries(3)
    elif call.has(2) and call.attr("coordinate_transformation_mode") != "tf_crop_and_resize":
        pairs = zip(axes, call.floats(2), strict=True)
        sizes = [call.solver.or_opaque(_scaled, given[axis], scale) for axis, scale in pairs]
    shape: Partial = given
    for axis, size in zip(axes, sizes, strict=True):
        shape = _with(shape, axis, size)
    return [shape]


def _scaled(solver: Solver, size: Dim, scale: float) -> Dim:
    """The product is taken in float32, so it is known only while that is exact."""
    if isinstance(size, int):
        return int(np.float32(size) * np.float32(scale))
    up, down = Fraction(scale).as_integer_ratio()
    if scale != 1 and not solver.at_least(EXACT_IN_FLOAT, size * up):
        raise Undecided
    return floor_div(size * up, down)


def _windows(call: Call, kernel: Sequence[int]) -> list[tuple[int, int, int, int, int]]:
    """For each spatial axis: the window with its dilation, that, the stride and the two pads."""
    rank, is_padded = len(kernel), call.attr("auto_pad", "NOTSET") == "NOTSET"
    dilations, strides = (call.attr(name) or [1] * rank for name in ("dilations", "strides"))
    pads = (is_padded and call.attr("pads")) or [0] * 2 * rank
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    return list(zip(spans, dilations, strides, pads[:rank], pads[rank:], strict=True))


def _kernel(call: Call, weight: int) -> list[int]:
    return list(map(call.solver.constant, call.shape(weight)[2:]))


def _slid(call: Call, kernel: Sequence[int]) -> Partial:
    mode = call.attr("auto_pad", "").startswith("SAME"), call.attr("ceil_mode", 0)
    axes = zip(call.shape()[2:], _windows(call, kernel), strict=True)
    return [call.solver.or_opaque(_window_count, size, window, *mode) for size, window in axes]


def _window_count(
    solver: Solver, size: Dim, window: tuple[int, ...], is_same: bool, rounds_up: int
) -> Dim:
    span, dilation, stride, front, back = window
    if is_same and dilation == 1:
        return ceil_div(size, stride)
    room = size + front + back - span
    if is_same or (stride > 1 and not solver.at_least(room, 0)):
        raise Undecided
    if not rounds_up:
        return floor_div(room, stride) + 1
    last = ceil_div(room, stride)
    starts_in_padding = back + stride > span and solver.at_least(last * stride, size + front)
    return last if starts_in_padding else last + 1


@RULES.rule("Conv", "ConvInteger", "QLinearConv")
def _conv(call: Call) -> Sequence[Partial]:
    weight = 3 if call.node.op_type == "QLinearConv" else 1
    channels, _, *kernel = call.shape(weight)
    if call.inputs[0] is None:
        return [[None, channels, *[None] * len(kernel)]]
    return [[call.shape()[0], channels, *_slid(call, _kernel(call, weight))]]


@RULES.rule("AveragePool", "LpPool", "MaxPool")
def _pool(call: Call) -> Sequence[Partial]:
    return [[*call.shape()[:2], *_slid(call, call.attr("kernel_shape"))]] * 2


@RULES.rule("ConvTranspose")
def _conv_transpose(call: Call) -> Sequence[Partial]:
    batch, _, *sizes = call.shape()
    extras = call.attr("output_padding") or [0] * len(sizes)
    is_same = call.attr("auto_pad", "").startswith("SAME")
    spread: list[Dim | None] = []
    for size, window, extra in zip(sizes, _windows(call, _kernel(call, 1)), extras, strict=True):
        span, _, stride, front, back = window
        if call.attr("output_shape") or (is_same and (extra or span < stride)):
            spread.append(None)
        else:
            spread.append(size * stride + (0 if is_same else span - stride + extra - front - back))
    return [[batch, call.shape(1)[1] * call.attr("group", 1), *spread]]
