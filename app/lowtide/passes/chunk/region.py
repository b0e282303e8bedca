"""A region: the nodes that one loop runs on pieces, and which rows each trip needs of them.

It is grown backwards from its root, the one node whose outputs the loop gives whole. Growth stops
at borders: values that are kept whole anyway, and those that some rule needs whole. A member that
is also read outside the region is made again there, so a region is a recomputation too.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property

import onnx_ir as ir

from lowtide.passes.chunk.dataflow import Dataflow, reads_shape
from lowtide.passes.chunk.rules.folds import Fold
from lowtide.passes.chunk.rules.split import Link, Split
from lowtide.passes.chunk.sizes import Extent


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
    fold: Fold | None
    """How the trips' results are combined, if the root reduces the loop's axis away."""
    extent: Extent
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
        return f"the reduced axis {self.axis}" if self.fold else f"axis {self.axis}"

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
        return Region(twins[self.root], self.fold, self.extent, members, whole)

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


def grow(flow: Dataflow, root: ir.Node, along: int | Fold, hidden: Set[ir.Node]) -> Region | None:
    """The region that makes `root` along an axis, taking in as much of `hidden` as it can.

    Nodes are visited latest first, so each is decided when all its readers have made their demands.
    """
    if isinstance(along, Fold):
        fold, extent, span = along, along.extent, Span(Cut(min(along.split.links.items())[1].axis))
        last = _linked(flow, root, span, along.split, extent, extent.size)
    else:
        fold, extent = None, flow.sizes[root.outputs[0]].shape[along]
        last = _as_member(flow, root, [Span(Cut(along))], extent)
    if last is None:
        return None
    members: dict[ir.Node, Member] = {}
    whole: list[ir.Node] = []
    unpacking: set[ir.Node] = set()
    demands: dict[ir.Node, list[Span | None]] = defaultdict(list)
    queue = [-flow.position[root]]
    while queue:
        node = flow.nodes[-heapq.heappop(queue)]
        member = (
            _as_member(flow, node, demands[node], extent)
            if node in hidden and node is not root
            else None
        )
        if member := last if node is root else member:
            members[node] = member
        elif unpacks_weight(flow, node) and not any(demands[node]):
            whole.append(node)
            unpacking.add(node)
        elif node in flow.measures and node not in hidden:
            whole.append(node)
        else:
            continue
        for position, value in enumerate(node.inputs if not reads_shape(node) else ()):
            if value is not None and (producer := flow.producer(value)):
                if producer not in demands:
                    heapq.heappush(queue, -flow.position[producer])
                demands[producer].append(member.needs.get(position) if member else None)
    members = dict(reversed(members.items()))
    whole = _depending_on(members.keys() | unpacking, whole[::-1])
    region = Region(root, fold, extent, members, whole)
    return region if _lengths_are_known(flow, region) else None


def unpacks_weight(flow: Dataflow, node: ir.Node) -> bool:
    """Whether it dequantizes a constant, or goes on from there. Runtimes fold none of that, so
    outside the loop its result would be held through every trip."""
    source: ir.Node | None = node
    while source and source.inputs and all(map(flow.sizes.is_constant, source.outputs)):
        if source.op_type == "DequantizeLinear":
            return True
        source = flow.producer(given) if (given := source.inputs[0]) else None
    return False


def _as_member(
    flow: Dataflow, node: ir.Node, demands: list[Span | None], extent: Extent
) -> Member | None:
    span = demands[0]
    for other in demands:
        if span is None or other is None or other.cut != span.cut:
            return None
        span |= other
    if span is None or (split := flow.split(node, span.cut.axis)) is None:
        return None
    if any(flow.readers[value] and not flow.sizes.get(value) for value in node.outputs):
        return None
    if (tensor := flow.sizes.get(node.outputs[0])) is None:
        return None
    return _linked(flow, node, span, split, extent, tensor.shape[span.cut.axis].size)


def _linked(
    flow: Dataflow, node: ir.Node, span: Span, split: Split, extent: Extent, rows: int
) -> Member | None:
    if (span.before or span.after) and not split.has_one_ratio:
        return None
    needs = {}
    for position, link in split.links.items():
        if (tensor := flow.sizes.get(node.inputs[position])) is None:
            return None
        if (need := _through(span, link, tensor.shape[link.axis], extent)) is None:
            return None
        needs[position] = need
    return Member(span, rows, split, needs)


def _through(span: Span, link: Link, own: Extent, loop: Extent) -> Span | None:
    """What the input must supply for `span` of the output."""
    if not (link.is_window or link.elastic or span.cut.elastic) and link.ratio == 1:
        return Span(Cut(link.axis, span.cut.scale), span.before, span.after, span.proportional)
    proportional = span.proportional and not link.is_window
    cut = Cut(link.axis, span.cut.scale * link.ratio)
    if link.elastic or span.cut.elastic:
        cut = replace(cut, elastic=own.over(loop) is None)
        exact = proportional and not span.before and not span.after
        return Span(cut) if exact and (not cut.elastic or own.is_multiple_of(loop)) else None

    def halo(outer: int, extra: Fraction | int) -> int:
        stride = link.ratio.numerator
        return math.ceil((outer * link.ratio + extra) / stride) * stride

    return Span(cut, halo(span.before, link.before), halo(span.after, link.after), proportional)


def _depending_on(members: Set[ir.Node], nodes: list[ir.Node]) -> list[ir.Node]:
    inside = set(members)
    for node in nodes:
        if any(value is not None and value.producer() in inside for value in node.inputs):
            inside.add(node)
    return [node for node in nodes if node in inside]


def _lengths_are_known(flow: Dataflow, region: Region) -> bool:
    """Whether the model can work out the loop's length, and each shape that is read inside."""

    def measurable(value: ir.Value | None) -> bool:
        node = value.producer() if value else None
        if value is None or node is None or (member := region.members.get(node)) is None:
            return True
        fixed = flow.sizes[value].shape[member.span.cut.axis].fixed
        return fixed or member.span.proportional or region.lineage(node) is not None

    measured = (node.inputs[0] for node in region.whole if reads_shape(node))
    return (region.extent.fixed or region.yardstick() is not None) and all(
        map(measurable, measured)
    )
