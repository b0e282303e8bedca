"""Operators whose output rows read a window of input rows: strips of these need halos."""

from dataclasses import replace
from fractions import Fraction
from functools import partial

import onnx_ir as ir

from lowtide.graph.onnx.operators import FAR
from lowtide.graph.onnx.symbolic import Dim
from lowtide.graph.onnx.symbolic.dims import symbols
from lowtide.graph.onnx.symbolic.rules import is_past_the_end
from lowtide.graph.rule_table import RuleTable
from lowtide.passes.chunk.rules.op import Link, Op, Piece, Rule, Split, require
from lowtide.passes.chunk.sizes import Extent

RULES = RuleTable[Rule]()


def _kernel(op: Op, weight: int) -> list[int]:
    """The kernel's extent along each spatial axis, including dilation."""
    sizes = op.attr("kernel_shape") or [op.count(weight, at) for at in range(2, len(op.out))]
    dilations = op.attr("dilations") or [1] * len(sizes)
    return [(size - 1) * dilation + 1 for size, dilation in zip(sizes, dilations, strict=True)]


def _strides(op: Op) -> list[int]:
    return list(op.attr("strides") or [1] * (len(op.out) - 2))


def _pads(op: Op, kernel: list[int], weight: int = 1) -> list[int]:
    """Automatic padding depends on the input's length, so a strip must be told the whole's.

    An attribute stays as it is in a whole trip too, so these must be proven.
    """
    mode = op.attr("auto_pad", "NOTSET")
    if not mode.startswith("SAME"):
        return list((mode != "VALID" and op.attr("pads")) or [0] * 2 * len(kernel))
    require(op.attr("kernel_shape") or all(extent.fixed for extent in op.shape(weight)[2:]))
    totals = []
    for size, stride, extent in zip(kernel, _strides(op), op.shape()[2:], strict=True):
        require(stride == 1 or extent.fixed)
        totals.append(size - (extent.size % stride or stride))
    require(min(totals) >= 0)
    first = [(total + (mode == "SAME_LOWER")) // 2 for total in totals]
    return first + [total - before for total, before in zip(totals, first, strict=True)]


def _sliding(op: Op, axis: int, weight: int = 1) -> Split:
    kernel, index = _kernel(op, weight), axis - 2
    pads = _pads(op, kernel, weight)
    size, stride, front, back = kernel[index], _strides(op)[index], *pads[index :: len(kernel)]
    rounding = (stride - 1) * op.attr("ceil_mode", 0)
    require(not rounding or back + stride <= size)  # Otherwise a last window may be dropped.
    link = Link(
        axis,
        Fraction(stride),
        before=max(front, front + back - size + 1),
        after=max(0, size - stride - front),
        growth=Fraction(front + back - size + stride + rounding, stride),
        rounds=op.shape()[axis].divided(Extent.of(stride)) is None,
        overhangs=op.node.op_type.endswith("Pool") and not rounding,
    )
    others = [0 if at % len(kernel) == index else pad for at, pad in enumerate(pads)]
    return Split(
        {0: link},
        partial(_set_pads, pads) if op.attr("auto_pad", "").startswith("SAME") else None,
        unpad=partial(_set_pads, others) if op.node.op_type == "Conv" else None,
    )


def _set_pads(pads: list[int], piece: Piece) -> None:
    piece.attributes.pop("auto_pad", None)
    piece.attributes["pads"] = ir.AttrInt64s("pads", pads)


@RULES.rule("Conv")
def _conv(op: Op, axis: int) -> Split:
    if axis == 1:
        require(op.attr("group", 1) == 1)
        return Split(dict.fromkeys(op.positions[1:], Link(0)))
    return _sliding(op, axis) if axis else Split({0: Link(0)})


@RULES.rule("ConvInteger", "QLinearConv")
def _quantized_conv(op: Op, axis: int) -> Split:
    require(axis != 1)
    weight = 1 if op.node.op_type == "ConvInteger" else 3
    return _sliding(op, axis, weight) if axis else Split({0: Link(0)})


@RULES.rule("MaxPool", "AveragePool", "LpPool")
def _pool(op: Op, axis: int) -> Split:
    require(not op.gives(1))
    return _sliding(op, axis) if axis > 1 else Split({0: Link(axis)})


@RULES.rule("ConvTranspose")
def _conv_transpose(op: Op, axis: int) -> Split:
    if axis == 0:
        return Split({0: Link(0)})
    if axis == 1:
        require(op.attr("group", 1) == 1)
        return Split({1: Link(1)} | ({2: Link(0)} if op.has(2) else {}))
    require(not op.attr("output_shape") and not op.attr("auto_pad", "").startswith("SAME"))
    kernel, index = _kernel(op, 1), axis - 2
    front, back = _pads(op, kernel)[index :: len(kernel)]
    stride, extra = _strides(op)[index], (op.attr("output_padding") or [0] * len(kernel))[index]
    growth = kernel[index] - stride - front - back + extra
    link = Link(
        axis,
        Fraction(1, stride),
        before=Fraction(max(0, growth + back), stride),
        after=Fraction(max(front, -growth), stride),
        growth=Fraction(growth),
    )
    return Split({0: link})


@RULES.rule("DepthToSpace", "SpaceToDepth")
def _blocks(op: Op, axis: int) -> Split:
    require(axis != 1)
    block = Fraction(op.attr("blocksize") if axis else 1)
    return Split({0: Link(axis, block if op.node.op_type == "SpaceToDepth" else 1 / block)})


def _shifted(axis: int, front: int, back: int, mirrored: int = 0) -> Link:
    """Rows are added at the two ends or, if negative, taken away. Mirroring needs some more."""
    return Link(
        axis,
        before=max(front, 0) + max(back, 0) + mirrored,
        after=max(-front, 0) + max(-back, 0) + mirrored,
        growth=Fraction(front + back),
    )


@RULES.rule("Pad")
def _pad(op: Op, axis: int) -> Split:
    padded = op.axes(3) or list(range(len(op.out)))
    if axis not in padded:
        return Split({0: Link(axis)})
    entries, mode = slice(padded.index(axis), None, len(padded)), op.attr("mode", "constant")
    if _follows_sizes(op, 1):
        return Split({0: _padded_to_fit(op, axis, mode, *op.contents(1).tolist()[entries])})
    front, back = map(int, op.data(1)[entries])
    if mode == "constant" or front == back == 0:
        return Split({0: _shifted(axis, front, back)})
    require(mode != "wrap" and min(front, back) >= 0)
    return Split({0: _shifted(axis, front, back, mirrored=max(front, back) + 1)})


def _follows_sizes(op: Op, position: int) -> bool:
    entries = op.contents(position).tolist()
    return any(symbol.kind == "size" for entry in entries for symbol in symbols(entry))


def _padded_to_fit(op: Op, axis: int, mode: str, front: Dim, back: Dim) -> Link:
    """By a few rows that follow from sizes, such as those that an upsampled tensor lacks."""
    if front == back == 0:
        return Link(axis)
    require(mode == "constant")
    least, most = (_shifted(axis, *it) for it in zip(*map(op.bounds, (front, back)), strict=True))
    return replace(most, after=least.after, approximate=True)


@RULES.rule("Slice")
def _slice(op: Op, axis: int) -> Split:
    """Along a sliced axis it is a crop: so many rows off the front, and so many off the back."""
    sliced = op.axes(3) or list(range(op.count(1)))
    if axis not in sliced:
        return Split({0: Link(axis)})
    entry, extent = sliced.index(axis), op.shape()[axis]
    stride = int(op.data(4)[entry]) if op.has(4) else 1
    require(all(op.dtype(position) == ir.DataType.INT64 for position in (1, 2)))
    if _follows_sizes(op, 1) or _follows_sizes(op, 2):
        require(stride == 1 and op.shape(1)[0].fixed)
        return _cropped_to_fit(op, axis, entry)
    start, stop = int(op.data(1)[entry]), int(op.data(2)[entry])
    is_crop = extent.is_constant or (start >= 0 and (stop < 0 or is_past_the_end(stop)))
    require(stride > 0 and is_crop and op.shape(1)[0].fixed)
    first, last, _ = slice(start, stop).indices(extent.size)
    cut_off = extent.size - last
    require(first < last)
    growth = Fraction(stride - 1 - first - cut_off, stride)
    link = Link(axis, Fraction(stride), after=first + cut_off, growth=growth, rounds=stride > 1)

    def count_from_the_ends(piece: Piece) -> None:
        piece.inputs[1] = piece.build.with_entry(piece.input(1), entry, first)
        piece.inputs[2] = piece.build.with_entry(piece.input(2), entry, -cut_off or FAR)

    return Split({0: link}, count_from_the_ends)


def _cropped_to_fit(op: Op, axis: int, entry: int) -> Split:
    """From one of the first few rows, up to one that follows from sizes."""
    start, stop = (op.contents(position).tolist()[entry] for position in (1, 2))
    if start == 0 and stop == op.shape()[axis].dim:
        return Split({0: Link(axis)})
    least, most = op.bounds(start)
    require(least >= 0)
    op.assume(stop - 1)

    def stop_earlier(piece: Piece) -> None:
        build, stops = piece.build, piece.input(2)
        own = build.sub(build.entry(stops, entry), piece.first_row())
        piece.inputs[2] = build.with_entry(stops, entry, own)

    link = Link(axis, after=most, growth=Fraction(-least), approximate=True)
    return Split({0: link}, stop_earlier)
