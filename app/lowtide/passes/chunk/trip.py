"""Where one trip of a loop is, in the rows of each value that it touches."""

from dataclasses import dataclass
from functools import cached_property

import onnx_ir as ir

from lowtide.passes.chunk.builder import Builder, Index
from lowtide.passes.chunk.plan import Loop
from lowtide.passes.chunk.region import Span
from lowtide.passes.chunk.rules.split import Link
from lowtide.passes.chunk.sizes import Extent, Tensor


def whole_length(build: Builder, border: ir.Value, links: list[Link]) -> Index:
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
    outer: Builder
    """For what is the same in every trip."""
    build: Builder
    length: Index
    step: Index
    start: ir.Value

    @cached_property
    def rows(self) -> Index:
        """`step`, or fewer in the last trip."""
        if self.loop.is_even:
            return self.step
        return self.build.min(self.step, self.build.sub(self.length, self.start))

    def first_row(self, span: Span) -> Index:
        first = self.build.sub(self._scaled(self.build, self.start, span), span.before)
        return self.build.max(first, 0) if span.before else first

    def stop_row(self, span: Span) -> Index:
        """It may lie past the end, as Slice allows."""
        reach = self.outer.add(self._scaled(self.outer, self.step, span), span.after)
        return self.build.add(self._scaled(self.build, self.start, span), reach)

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
        """The sizes of a typical piece. Where the step can vary, each probe gets its own."""
        own, loop = tensor.shape[span.cut.axis], self.loop.region.extent
        steps = [self.loop.step + p * self.loop.region.granule for p in range(len(own.sizes))]
        if span.cut.elastic:
            sizes = [a // b * step for a, b, step in zip(own.sizes, loop.sizes, steps, strict=True)]
        else:
            sizes = [span.rows(self.loop.step if loop.fixed else step) for step in steps]
        fixed = self.loop.is_even and own.fixed and self._is_plain(span)
        return tensor.along(span.cut.axis, Extent(tuple(sizes), fixed))

    @staticmethod
    def _is_plain(span: Span) -> bool:
        return span.proportional and not span.before and not span.after

    @staticmethod
    def _scaled(build: Builder, rows: Index, span: Span) -> Index:
        return build.div(build.mul(rows, span.cut.scale.numerator), span.cut.scale.denominator)
