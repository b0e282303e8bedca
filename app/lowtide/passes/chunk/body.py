"""Writes a loop's body: a copy of the region's nodes that works on the pieces of one trip."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.operators import FAR, is_operator
from lowtide.passes.chunk.builder import Index
from lowtide.passes.chunk.region import Cut, Member, Span
from lowtide.passes.chunk.rules.op import Piece, Strip
from lowtide.passes.chunk.scope import reads_shape
from lowtide.passes.chunk.sizes import Extent, Shape, Tensor
from lowtide.passes.chunk.sliding_window import axis_as_long_as
from lowtide.passes.chunk.trip import Trip, whole_length

_MOST_SPARE_ROWS = 0.15
"""Rows that nobody needs any more are carried along up to this share, to save a copy."""

_CONVOLUTIONS = ("Conv", "ConvTranspose", "FusedConv")


@dataclass(frozen=True)
class _Chunk:
    """Some rows of a value. They may be more than are needed, and the extra ones may be wrong."""

    value: ir.Value
    span: Span


class State(NamedTuple):
    """A value that the loop carries: before the first trip, before each trip, and after it."""

    initial: ir.Value
    before: ir.Value
    after: ir.Value


class Body:
    """The nodes of one trip. Each slice of a border, and each crop of a piece, is made once."""

    def __init__(self, trip: Trip) -> None:
        self._trip, self._build, self._sizes = trip, trip.build, trip.build.sizes
        self._region = trip.loop.region
        self._pieces: dict[tuple[ir.Value, Cut], _Chunk] = {}
        self._parts: dict[ir.Value, dict[Span, _Chunk]] = defaultdict(dict)
        self._crops: dict[tuple[ir.Value, Span], _Chunk] = {}
        self._wholes: dict[ir.Value, ir.Value] = {}
        self._initial: dict[tuple[ir.DataType, Shape], ir.Value] = {}
        self.states: list[State] = []

    def write(self, nodes: list[ir.Node]) -> None:
        """`nodes` are the region's, in the graph's order."""
        for node in nodes:
            if node is self._region.root and self._region.reduction:
                continue
            if member := self._region.members.get(node):
                for run in member.runs:
                    self._write_member(node, run)
                if span := self._region.carried.get(node):
                    self._slide(node.outputs[0], span)
            elif reads_shape(node):
                self._wholes[node.outputs[0]] = self._whole_shape(node)
            else:
                copy = self._build.copy(node, list(map(self._whole, node.inputs)))
                for old, new in zip(node.outputs, copy.outputs, strict=True):
                    self._wholes[old] = new
                    if tensor := self._sizes.get(old):
                        self._sizes[new] = tensor

    def piece(self, value: ir.Value, span: Span) -> ir.Value:
        """The value, sliced or cropped to exactly these rows."""
        return self._cropped(value, self._held(value, span), span).value

    def partial_result(self, carried: ir.Value | None = None) -> ir.Value:
        """Applies a reducing root to this trip's rows. `carried` replaces its first input."""
        root = self._region.root
        needs = self._region.members[root].needs
        inputs = [
            self.piece(value, needs[position])
            if value and position in needs
            else self._whole(value)
            for position, value in enumerate(root.inputs)
        ]
        result = self._build.copy(root, [carried or inputs[0], *inputs[1:]]).outputs[0]
        self._sizes[result] = self._sizes[root.outputs[0]]
        return result

    def _write_member(self, node: ir.Node, member: Member) -> None:
        cut = {position: value for position in member.needs if (value := node.inputs[position])}
        held = {p: self._held(value, member.needs[p]) for p, value in cut.items()}
        spans = self._spans_to_use(node, member, held)
        inputs = [
            self._cropped(cut[p], held[p], spans[p]).value if p in cut else self._whole(value)
            for p, value in enumerate(node.inputs)
        ]
        span = _output_span(member, spans)
        if lookup := member.split.lookup:
            inputs[0] = lookup(self._strip(node, inputs[0], spans.get(0), span))

        def first_row() -> Index:
            if span.cut.elastic:
                return self._trip.elastic_bounds(self._trip.whole_of(span, piece.input(0)))[0]
            return self._trip.first_row(span)

        rows = partial(self._trip.rows_of, span)
        piece = Piece(self._build, list(inputs), dict(node.attributes), first_row, rows)
        if member.split.patch:
            member.split.patch(piece)
        pairs = zip_longest(piece.inputs, inputs)
        patched = [new and self._trip.unless_whole(new, old) for new, old in pairs]
        copy = self._build.copy(node, patched, piece.attributes)
        for old, new in zip(node.outputs, copy.outputs, strict=True):
            if tensor := self._sizes.get(old):
                self._sizes[new] = self._trip.piece_of(tensor, span)
                made = _Chunk(new, span)
                if any(link.approximate for link in member.split.links.values()):
                    made = self._cropped(old, made, member.span)
                self._pieces[old, span.cut] = made
                if self._region.members[node].parts:
                    self._parts[old][member.span] = made

    def _strip(self, node: ir.Node, value: ir.Value | None, held: Span | None, span: Span) -> Strip:
        """`value` has the `held` rows of the node's first input, or with None all of them."""
        assert value is not None
        assert node.inputs[0] is not None
        trip, build, axis = self._trip, self._build, span.cut.axis
        whole, made = self._sizes[node.inputs[0]], self._sizes[node.outputs[0]].shape[axis]
        like = trip.piece_of(whole.along(axis, made), span)

        def rows(extent: Extent) -> Index:
            known = trip.outer.size(extent.dim)
            return build.select(trip.holds, known, build.length(value, axis))

        return Strip(
            build,
            value,
            offset=trip.first_row(held) if held else 0,
            given=whole.shape[axis],
            given_rows=rows(whole.shape[axis]),
            made=made,
            made_rows=rows(made),
            first=trip.first_row(span),
            stop=trip.stop_row(span),
            rows=like.shape[axis],
            like=like,
        )

    def _slide(self, value: ir.Value, span: Span) -> None:
        """Joins the value's new rows to those of earlier trips, and keeps some for the next.

        The state starts at the span's first real row. It is padded, as Scan needs it of one size.
        """
        trip, build, axis, whole = self._trip, self._build, span.cut.axis, self._sizes[value]
        rows, state = max(span.rows(0), trip.least_rows(span)), build.value("window")
        self._sizes[state] = window = whole.along(axis, Extent.of(rows))
        overlap = trip.piece_of(whole, replace(span, cut=Cut(axis, Fraction(0))))
        real, origin = replace(span, padding=(0, 0)), trip.first_row(span)
        first, first_new, stop = trip.first_row(real), trip.first_new_row(real), trip.stop_row(real)
        old = build.slice(state, axis, 0, build.sub(first_new, first), overlap)

        made, fresh = self._held(value, span), replace(real, before=-span.after)
        offset = trip.first_row(made.span)
        bounds = build.sub(first_new, offset), build.sub(stop, offset)
        new = build.slice(made.value, axis, *bounds, trip.piece_of(whole, fresh))

        zeros, margin = self._zeros(window), trip.piece_of(whole, Span(Cut(axis, Fraction(0))))
        front = build.slice(zeros, axis, 0, build.sub(first, origin), margin)
        back = build.slice(zeros, axis, 0, build.sub(trip.stop_row(span), stop), margin)
        joined = build.op(
            "Concat", front, old, new, back, like=trip.piece_of(whole, span), axis=axis
        )

        skipped = build.sub(trip.following.first_row(real), origin)
        tail = build.slice(joined, axis, skipped, build.add(skipped, rows), overlap)
        padded = build.padded(tail, axis, 0, build.sub(rows, build.length(tail, axis)), window)
        self.states.append(State(zeros, state, padded))

        # This Reshape changes nothing, but waits for the tail. Otherwise onnxruntime would take
        # all tails last, and hold every joined piece until then.
        shape = build.with_entry(build.shape(tail), axis, build.length(joined, axis))
        piece = build.op("Reshape", joined, shape, like=self._sizes[joined])
        self._pieces[value, span.cut] = _Chunk(piece, span)

    def _zeros(self, like: Tensor) -> ir.Value:
        """A first state, which is made before the loop. States of one shape share it."""
        outer = self._trip.outer

        def length(extent: Extent) -> Index:
            found = (
                None if extent.is_constant else axis_as_long_as(extent, self._region, self._sizes)
            )
            return outer.length(*found) if found else extent.size

        if (key := (like.dtype, like.shape)) not in self._initial:
            shape, zero = outer.ints(*map(length, like.shape)), np.zeros(1, like.dtype.numpy())
            self._initial[key] = outer.op(
                "ConstantOfShape", shape, like=like, value=ir.tensor(zero)
            )
        return self._initial[key]

    def _spans_to_use(
        self, node: ir.Node, member: Member, held: dict[int, _Chunk]
    ) -> dict[int, Span]:
        """The rows to give each input. They must line up, but are cropped only where that pays."""
        if not held or not member.split.has_one_ratio:
            return member.needs
        before = min(piece.span.before for piece in held.values())
        after = min(piece.span.after for piece in held.values())
        spans = {p: replace(need, before=before, after=after) for p, need in member.needs.items()}
        step = self._trip.loop.step
        has_parts = self._region.members[node].parts and node.op_type != "QuantizeLinear"
        is_costly = node.op_type in _CONVOLUTIONS or has_parts
        for position, link in member.split.links.items():
            need, stride = member.needs[position], link.ratio.numerator
            spare = spans[position].rows(step) / max(need.rows(step), 1) - 1
            wasteful = is_costly and spare > _MOST_SPARE_ROWS
            is_off_stride = before % stride or (after % stride and not link.is_window)
            if wasteful or link.elastic or is_off_stride:
                return member.needs
        return spans

    def _held(self, value: ir.Value, need: Span) -> _Chunk:
        if parts := self._parts.get(value):
            return next(part for span, part in parts.items() if span | need == span)
        if held := self._pieces.get((value, need.cut)):
            return held
        if value not in self._region.borders:
            return self._sliced(value, need)
        span = self._region.borders[value][need.cut]
        return self._pieces.setdefault((value, need.cut), self._sliced(value, span))

    def _sliced(self, value: ir.Value, span: Span) -> _Chunk:
        trip, axis, whole = self._trip, span.cut.axis, self._wholes.get(value, value)
        if span.cut.elastic:
            first, stop = trip.elastic_bounds(self._build.length(whole, axis))
        else:
            first, stop = trip.first_row(span), trip.stop_row(span)
        like = trip.piece_of(self._sizes[value], span)
        return _Chunk(self._build.slice(whole, axis, first, stop, like), span)

    def _cropped(self, value: ir.Value, held: _Chunk, span: Span) -> _Chunk:
        if held.span == span:
            return held
        if (key := (held.value, span)) not in self._crops:
            trip, build = self._trip, self._build
            origin = trip.first_row(held.span)
            alike = span.padding == held.span.padding
            same_start = alike and span.before == held.span.before
            same_end = alike and span.after == held.span.after
            first = 0 if same_start else build.sub(trip.first_row(span), origin)
            stop = FAR if same_end else build.sub(trip.stop_row(span), origin)
            like = trip.piece_of(self._sizes[value], span)
            cropped = self._slice_as_stored(held.value, span.cut.axis, first, stop, like)
            self._crops[key] = _Chunk(cropped, span)
        return self._crops[key]

    def _slice_as_stored(
        self, piece: ir.Value, axis: int, first: Index, stop: Index, like: Tensor
    ) -> ir.Value:
        """A dequantized piece is sliced as integers, so that no Slice comes within a node unit."""
        if (stored := self._as_stored(piece)) is piece or (maker := piece.producer()) is None:
            return self._build.slice(piece, axis, first, stop, like)
        integers = replace(like, dtype=self._sizes[stored].dtype)
        sliced = self._build.slice(stored, axis, first, stop, integers)
        [result] = self._build.copy(maker, [sliced, *maker.inputs[1:]]).outputs
        self._sizes[result] = like
        return result

    def _as_stored(self, piece: ir.Value) -> ir.Value:
        """The integers that the piece was dequantized from by one scale, or else the piece."""
        if (maker := piece.producer()) and is_operator(maker, "DequantizeLinear"):
            stored, scale = maker.inputs[:2]
            if stored and (each := self._sizes.get(scale)) and each.info.elements == 1:
                return stored if each.has_proven_shape else piece
        return piece

    def _whole(self, value: ir.Value | None) -> ir.Value | None:
        if value is None or value in self._wholes:
            return value and self._wholes[value]
        return self._build.captured(value)

    def _whole_shape(self, node: ir.Node) -> ir.Value:
        """Replaces a Shape node with the whole tensor's shape, so that arithmetic on it holds."""
        build, value = self._build, node.inputs[0]
        assert value is not None
        if (producer := value.producer()) in self._region.members:
            held = self._pieces[value, self._region.members[producer].span.cut]
            length = self._whole_length(producer, value, held)
            own = build.shape(self._as_stored(held.value))
            shape = self._trip.unless_whole(build.with_entry(own, held.span.cut.axis, length), own)
        else:
            shape = build.shape(self._wholes[value])
        return build.part_of_shape(shape, node) if node.attributes else shape

    def _whole_length(self, producer: ir.Node, value: ir.Value, held: _Chunk) -> Index:
        span = self._region.members[producer].span
        if (extent := self._sizes[value].shape[span.cut.axis]).is_constant:
            return extent.size
        if span.proportional:
            return self._trip.whole_of(span, held.value)
        if path_from_border := self._region.path_from_border(producer):
            return whole_length(self._trip.outer, *path_from_border)
        return self._trip.outer.size(extent.dim)


def _output_span(member: Member, spans: dict[int, Span]) -> Span:
    """The rows that the node makes when its inputs have these spans."""
    for position, link in ({} if member.split.lookup else member.split.links).items():
        given = spans[position].core
        after = math.floor(given.after / link.ratio + link.growth)
        return replace(member.span, before=int(given.before / link.ratio), after=after)
    return member.span
