"""A region: the nodes that one loop runs on pieces, and which rows each trip needs of them.

Its root is the one node whose outputs the loop gives whole, and its borders are the values that it
reads from outside. A member that is also read outside the region is made again there, so a region
is a recomputation too.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property

import onnx_ir as ir

from lowtide.graph.onnx.symbolic import Dim, Guards
from lowtide.graph.onnx.symbolic.dims import hint, is_readable
from lowtide.graph.onnx.symbolic.solver import nonnegative_if
from lowtide.passes.chunk.rules.partials import Reduction
from lowtide.passes.chunk.rules.split import Link, Split
from lowtide.passes.chunk.sizes import Extent, Sizes, Tensor


@dataclass(frozen=True)
class Cut:
    """Which axis of a value is cut, and how many of its rows stand for one row of the loop."""

    axis: int
    scale: Fraction = Fraction(1)
    elastic: bool = False
    """The scale is the sample's, and changes with the input sizes."""


@dataclass(frozen=True)
class Span:
    """Rows [scale * start - before, scale * stop + after) of a value, as far as they exist."""

    cut: Cut
    before: int = 0
    after: int = 0
    proportional: bool = field(default=True, compare=False)
    """No window lies between here and the root, so the value has `scale` times its rows."""

    def rows(self, step: int) -> int:
        scale = self.cut.scale
        return scale.numerator * step // scale.denominator + self.before + self.after

    def __or__(self, other: "Span") -> "Span":
        before, after = max(self.before, other.before), max(self.after, other.after)
        return Span(self.cut, before, after, self.proportional or other.proportional)


@dataclass(frozen=True)
class Member:
    span: Span
    rows: int
    """Of the whole, at the sample's sizes."""
    split: Split
    needs: dict[int, Span]
    """By input position."""

    def share(self, step: int) -> float:
        """How much of it one trip makes."""
        return min(1.0, self.span.rows(step) / max(self.rows, 1))


@dataclass(frozen=True)
class Region:
    root: ir.Node
    reduction: Reduction | None
    """How the trips' results are combined, if the root reduces the loop's axis away."""
    extent: Extent
    """It is fixed only if the step can be too: nothing in the region varies or needs a guard."""
    members: dict[ir.Node, Member]
    """In the graph's order; the root is last."""
    whole: list[ir.Node]
    """Nodes that run uncut inside the loop: arithmetic on members' shapes, and unpacked weights."""

    @cached_property
    def borders(self) -> dict[ir.Value, dict[Cut, Span]]:
        """Every value that comes from outside, with the slices that are taken of it."""
        inside = {*self.members, *self.whole}
        borders: dict[ir.Value, dict[Cut, Span]] = {}
        for node in (*self.members, *self.whole):
            needs = self.members[node].needs if node in self.members else {}
            for position, value in enumerate(node.inputs):
                if value is not None and value.producer() not in inside:
                    slices = borders.setdefault(value, {})
                    if need := needs.get(position):
                        slices[need.cut] = slices.get(need.cut, need) | need
        return borders

    @property
    def axis(self) -> int:
        return self.members[self.root].span.cut.axis

    @property
    def direction(self) -> str:
        return f"the reduced axis {self.axis}" if self.reduction else f"axis {self.axis}"

    @cached_property
    def granule(self) -> int:
        """Chunks start at multiples of this, so that they start on a whole row of every value."""
        return math.lcm(*(span.cut.scale.denominator for span in self.spans()))

    @cached_property
    def with_halos(self) -> list[tuple[ir.Node, Member]]:
        return [(node, it) for node, it in self.members.items() if not it.span.proportional]

    def onto(self, twins: Mapping[ir.Node, ir.Node]) -> "Region":
        """The same region on other nodes: those of a clone, or of a like subgraph."""
        members = {twins[node]: member for node, member in self.members.items()}
        whole = [twins[node] for node in self.whole]
        return Region(twins[self.root], self.reduction, self.extent, members, whole)

    def tensors(self, sizes: Sizes) -> Iterator[Tensor]:
        """What the members read and make."""
        values = (value for node in self.members for value in (*node.inputs, *node.outputs))
        return filter(None, map(sizes.get, values))

    def guards(self, sizes: Sizes) -> Guards:
        """All that the rules relied on, and that no member is empty unless it is in the sample."""
        found = {tensor.guards for tensor in self.tensors(sizes)}
        for node, member in self.members.items():
            settings = filter(None, (sizes.get(node.inputs[at]) for at in member.split.settings))
            found.update([member.split.guards], (tensor.content_guards for tensor in settings))
        made = filter(None, (sizes.get(node.outputs[0]) for node in self.members))
        dims = {self.extent.dim, *(extent.dim for tensor in made for extent in tensor.shape)}
        found.update(nonnegative_if(dim - 1) for dim in filter(is_readable, dims) if hint(dim) > 0)
        return frozenset[Dim]().union(*found)

    def spans(self) -> Iterator[Span]:
        for member in self.members.values():
            yield member.span
            yield from member.needs.values()

    def lineage(self, node: ir.Node) -> tuple[ir.Value, list[Link]] | None:
        """A border, and the links from it to this member that give the member's whole length."""
        pending: list[tuple[ir.Node, list[Link]]] = [(node, [])]
        seen = {node}
        for current, later in pending:
            for position, link in self.members[current].split.links.items():
                if (value := current.inputs[position]) is None or link.elastic:
                    continue
                if value in self.borders:
                    return value, [link, *later]
                if (producer := value.producer()) in self.members and producer not in seen:
                    seen.add(producer)
                    pending.append((producer, [link, *later]))
        return None

    def yardstick(self) -> tuple[ir.Value, list[Link]] | None:
        """A border whose length gives the loop's."""
        for value, slices in self.borders.items():
            for cut, span in slices.items():
                if span.proportional and not cut.elastic:
                    return value, [Link(cut.axis, cut.scale)]
        return self.lineage(self.root)
