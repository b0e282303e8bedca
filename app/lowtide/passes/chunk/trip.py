"""Computes which rows of each value one trip of a loop covers.

If a loop's guards fail, it makes one whole trip. Its length and its step then count as 1, every
slice reaches from 0 to the end, and no operand is patched, so the body is the original's nodes.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import onnx_ir as ir

from lowtide.graph.onnx.operators import FAR
from lowtide.graph.onnx.symbolic import Dim, Guards
from lowtide.graph.onnx.symbolic.dims import Symbol, dim_of, symbols
from lowtide.passes.chunk.builder import Index, SizedBuilder
from lowtide.passes.chunk.plan import Loop
from lowtide.passes.chunk.region import Span
from lowtide.passes.chunk.rules.op import Link
from lowtide.passes.chunk.sizes import Extent, Tensor


def whole_length(build: SizedBuilder, border: ir.Value, links: list[Link]) -> Index:
    """The length of the axis that `links` lead to, from a border's, without making the tensor."""
    length = build.length(border, links[0].axis)
    for link in links:
        up = link.ratio.denominator * link.growth.denominator
        down = link.ratio.numerator * link.growth.denominator
        first = int(link.overhangs)  # Counted apart, since the division rounds towards zero.
        reach = build.add(build.mul(length, up), int((link.growth - first) * down))
        length = build.add(build.div(reach, down), first)
        length = build.max(length, 0) if link.growth < 0 else length
    return length


@dataclass(frozen=True)
class Trip:
    loop: Loop
    outer: SizedBuilder
    """Builds outside the loop, for what is the same in every trip. `build` builds its body."""
    build: SizedBuilder
    length: Index
    step: Index
    start: ir.Value
    guards: Guards
    holds: ir.Value | None
    """A boolean of the model that tells whether the guards hold. None if there are none."""

    @cached_property
    def rows(self) -> Index:
        """`step`, or fewer in the last trip."""
        if self.loop.is_even:
            return self.step
        if (region := self.loop.region).carried:
            return self.rows_of(region.members[region.root].span, self.length)
        return self.build.min(self.step, self.build.sub(self.length, self.start))

    @cached_property
    def count(self) -> Extent:
        """The number of trips."""
        if isinstance(self.length, int) and isinstance(self.step, int):
            return Extent.of(self.loop.trips)
        return Extent(self._symbol("trips"), self.loop.trips, fixed=False, varies=True)

    @cached_property
    def following(self) -> "Trip":
        return replace(self, start=self.build.ints(self.build.add(self.start, self.step)))

    def first_row(self, span: Span) -> Index:
        build, region = self.build, self.loop.region
        if any(span.padding):
            return build.sub(self.first_row(span.core), span.padding[0])
        first = build.sub(self._scaled(build, self.start, span), span.before)
        if span.before < 0:
            last = self._scaled(self.outer, self.outer.sub(self.length, region.granule), span)
            first = build.min(first, last)
        return build.max(first, 0) if span.before or region.carried else first

    def stop_row(self, span: Span) -> Index:
        """The row after the span's last. Without a sliding window it may lie past the end."""
        if any(span.padding):
            return self.build.add(self.stop_row(span.core), span.padding[1])
        reach = self.outer.add(self._scaled(self.outer, self.step, span), span.after)
        reach = self.outer.select(self.holds, reach, FAR)
        stop = self.build.add(self._scaled(self.build, self.start, span), reach)
        return (
            self._clamped(stop, span, self.least_rows(span)) if self.loop.region.carried else stop
        )

    def least_rows(self, span: Span) -> int:
        """The rows of a value that stand for one granule of the loop's."""
        return int(self.loop.region.granule * span.cut.scale)

    def first_new_row(self, span: Span) -> Index:
        """The first row that no earlier trip has made of a carried value, or else its length."""
        first = self.build.add(self._scaled(self.build, self.start, span), span.after)
        return self._clamped(first, span, 0)

    def unless_whole(self, patched: ir.Value, original: ir.Value | None) -> ir.Value:
        """Selects the patched operand if the guards hold, and otherwise the original."""
        if self.holds is None or original is None or patched is original:
            return patched
        tensor = self.build.sizes[patched]
        like = replace(tensor, data=None, constant=False, content_guards=self.guards)
        return self.build.op("Where", self.holds, patched, original, like=like)

    def elastic_bounds(self, whole: Index) -> tuple[Index, Index]:
        scale = self.build.div(whole, self.outer.max(self.length, 1))
        first = self.build.mul(self.start, scale)
        return first, self.build.add(first, self.build.mul(self.step, scale))

    def rows_of(self, span: Span, whole: Index) -> Index:
        build = self.build
        if span.cut.elastic:
            return build.div(build.mul(whole, self.rows), self.outer.max(self.length, 1))
        if self._is_plain(span):
            return self._scaled(build, self.rows, span)
        return build.sub(build.min(self.stop_row(span), whole), self.first_row(span))

    def whole_of(self, span: Span, piece: ir.Value) -> Index:
        """The length of a value that is proportional to the root."""
        if not span.cut.elastic:
            return self._scaled(self.outer, self.length, span)
        rows = self.build.length(piece, span.cut.axis)
        return self.build.div(self.build.mul(rows, self.length), self.build.max(self.rows, 1))

    def piece_of(self, tensor: Tensor, span: Span) -> Tensor:
        """The type and shape of a piece. Its size at the sample is that of a typical trip."""
        own, loop, size = tensor.shape[span.cut.axis], self.loop, span.rows(self.loop.step)
        if loop.is_even and own.fixed and self._is_plain(span):
            return tensor.along(span.cut.axis, Extent.of(size))
        if span.cut.elastic and (scale := own.divided(loop.region.extent)):
            rows = self._symbol("units") * self._unit * scale.dim
        elif self._is_plain(span):
            rows = self._symbol("units") * int(self._unit * span.cut.scale)
        else:
            halo = span.before, span.after, span.padding
            rows = self._symbol(f"{span.cut.scale} {halo} {hash(own.dim)}")
        varies = own.varies or not loop.region.extent.fixed
        return tensor.along(span.cut.axis, Extent(rows, size, False, varies), self.guards)

    @cached_property
    def _unit(self) -> int:
        """The loop's length is a multiple of it, and so is each trip's."""
        spans = (span for span in self.loop.region.spans() if span.proportional)
        return math.lcm(*(span.cut.scale.denominator for span in spans))

    def _symbol(self, name: str) -> Dim:
        """A symbol for a length that changes from trip to trip. Equal loops get equal symbols."""
        return dim_of(Symbol("opaque", name, self._depth))

    @cached_property
    def _depth(self) -> int:
        """A nesting level above that of any loop whose pieces this one cuts further."""
        tensors = self.loop.region.tensors(self.build.sizes)
        found = (each for tensor in tensors for axis in tensor.shape for each in symbols(axis.dim))
        return 1 + max((each.index for each in found if each.kind == "opaque"), default=0)

    def _clamped(self, row: Index, span: Span, least: int) -> Index:
        length = self._scaled(self.outer, self.length, span)
        return self.build.min(self.build.max(row, least), length)

    def _is_plain(self, span: Span) -> bool:
        has_halo = span.before or span.after or self.loop.region.carried
        return span.proportional and not has_halo

    @staticmethod
    def _scaled(build: SizedBuilder, rows: Index, span: Span) -> Index:
        return build.div(build.mul(rows, span.cut.scale.numerator), span.cut.scale.denominator)
