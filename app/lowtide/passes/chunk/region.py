"""Regions: the nodes that one loop runs on pieces, and which rows each trip needs of them.

A region's root is the one node whose outputs the loop gives whole, and its borders are the values
that it reads from outside. A member that is also read outside the region is computed again there,
so a region is a recomputation too.

`grow` builds a region backwards from its root, by the axis rules. It stops at values that are
materialized anyway, and at those that some rule needs whole. Nodes are visited latest first, so
each is decided after all its readers have said which rows they need.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property

import onnx_ir as ir

from lowtide.graph.onnx.symbolic import Dim, Guards
from lowtide.graph.onnx.symbolic.dims import hint, is_readable
from lowtide.graph.onnx.symbolic.solver import nonnegative_if
from lowtide.passes.chunk.rules import reductions_of
from lowtide.passes.chunk.rules.op import Link, Split
from lowtide.passes.chunk.rules.reductions import Reduction
from lowtide.passes.chunk.scope import Scope, reads_shape
from lowtide.passes.chunk.sizes import Extent, Sizes, Tensor
from lowtide.passes.edits import dependents

WITH_SLIDING_WINDOW = "with a sliding window"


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
    padding: tuple[int, int] = (0, 0)
    """So many of the first and of the last rows are always there, as zeros if they don't exist."""

    @property
    def core(self) -> "Span":
        """The rows between the padding."""
        front, back = self.padding
        return Span(self.cut, self.before - front, self.after - back, self.proportional)

    def rows(self, step: int) -> int:
        scale = self.cut.scale
        return scale.numerator * step // scale.denominator + self.before + self.after

    def __or__(self, other: "Span") -> "Span":
        before, after = max(self.before, other.before), max(self.after, other.after)
        front, back = map(max, self.padding, other.padding)
        return Span(self.cut, before, after, self.proportional or other.proportional, (front, back))


@dataclass(frozen=True)
class Member:
    """A node of a region, which makes `span` of its output in each trip."""

    span: Span
    rows: int
    """The length of the whole output's cut axis, at the sample's sizes."""
    split: Split
    needs: dict[int, Span]
    """The rows that it needs of each input that is cut, by position."""
    parts: tuple["Member", ...] = ()
    """If only some far-apart rows of `span` are read, the node runs once for each of these."""

    @cached_property
    def geometry(self) -> tuple[int, ...]:
        """Members for which this is equal have the same `share` at every step."""
        halos = (part.span.rows(0) for part in self.runs)
        return *self.span.cut.scale.as_integer_ratio(), self.rows, *halos

    @property
    def runs(self) -> tuple["Member", ...]:
        return self.parts or (self,)

    def share(self, step: int) -> float:
        """The fraction of the whole output that one trip makes."""
        return sum(min(1.0, part.span.rows(step) / max(self.rows, 1)) for part in self.runs)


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
    """Nodes that run uncut in the loop: arithmetic on members' shapes, and unpacked operands."""
    carried: dict[ir.Node, Span] = field(default_factory=dict)
    """The members under a sliding window, each with the rows that its readers need."""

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
        if self.carried:
            return f"axis {self.axis} {WITH_SLIDING_WINDOW}"
        return f"the reduced axis {self.axis}" if self.reduction else f"axis {self.axis}"

    @cached_property
    def lead(self) -> int:
        """How many rows before row 0 the loop starts, since carried members run that far ahead."""
        rows = max((span.after / span.cut.scale for span in self.carried.values()), default=0)
        return math.ceil(rows / self.granule) * self.granule

    @cached_property
    def granule(self) -> int:
        """Chunks start at multiples of this, so that they start on a whole row of every value."""
        return math.lcm(*(span.cut.scale.denominator for span in self.spans()))

    @cached_property
    def with_halos(self) -> list[tuple[ir.Node, Member]]:
        return [(node, it) for node, it in self.members.items() if not it.span.proportional]

    def onto(self, counterparts: Mapping[ir.Node, ir.Node]) -> "Region":
        """The same region on other nodes: those of a clone, or of an equal subgraph."""
        members = {counterparts[node]: member for node, member in self.members.items()}
        whole = [counterparts[node] for node in self.whole]
        carried = {counterparts[node]: span for node, span in self.carried.items()}
        return Region(counterparts[self.root], self.reduction, self.extent, members, whole, carried)

    def tensors(self, sizes: Sizes) -> Iterator[Tensor]:
        """What the members read and make."""
        values = (value for node in self.members for value in (*node.inputs, *node.outputs))
        return filter(None, map(sizes.get, values))

    def guards(self, sizes: Sizes) -> Guards:
        """What the rules assumed, and that no member is empty unless it is in the sample."""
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

    def path_from_border(self, node: ir.Node) -> tuple[ir.Value, list[Link]] | None:
        """A border, and the links from it to this member that give the member's whole length."""
        pending: list[tuple[ir.Node, list[Link]]] = [(node, [])]
        seen = {node}
        for current, later in pending:
            for position, link in self.members[current].split.links.items():
                if (value := current.inputs[position]) is None or link.elastic or link.approximate:
                    continue
                if value in self.borders:
                    return value, [link, *later]
                if (producer := value.producer()) in self.members and producer not in seen:
                    seen.add(producer)
                    pending.append((producer, [link, *later]))
        return None

    def length_source(self) -> tuple[ir.Value, list[Link]] | None:
        """A border from whose length the loop's can be computed, and the links to follow."""
        for value, slices in self.borders.items():
            for cut, span in slices.items():
                if span.proportional and not cut.elastic:
                    return value, [Link(cut.axis, cut.scale)]
        return self.path_from_border(self.root)


_Demands = list[Span | None]
"""What the readers inside a region need of a node: some rows, or with None all of it."""


def ways_of(scope: Scope, root: ir.Node) -> list[int | Reduction]:
    """The axes that a loop could run along."""
    if (tensor := scope.sizes.get(root.outputs[0])) is None:
        return []
    axes = (axis for axis, extent in enumerate(tensor.shape) if extent.size > 1)
    return [*axes, *reductions_of(scope.op(root))]


def grow(
    scope: Scope, root: ir.Node, along: int | Reduction, virtual: Set[ir.Node]
) -> Region | None:
    """The region that makes `root` along an axis, taking in as much of `virtual` as it can."""
    if isinstance(along, Reduction):
        reduction, extent, links = along, along.extent, along.split.links
        span = Span(Cut(links[min(links)].axis))
        last = member_for(scope, root, span, along.split, extent, extent.size)
    else:
        reduction, extent = None, scope.sizes[root.outputs[0]].shape[along]
        last = _as_member(scope, root, [Span(Cut(along))], extent)
    if last is None or root in scope.inseparable:
        return None
    while True:
        members, whole = _collect_members(scope, root, last, extent, virtual)
        region = Region(root, reduction, extent, members, whole)
        if not (parted := _parted_from_their_units(scope, region)):
            break
        if root in parted or not parted <= members.keys():
            return None
        virtual = virtual - parted
    varies = any(axis.varies for tensor in region.tensors(scope.sizes) for axis in tensor.shape)
    if varies or region.guards(scope.sizes):
        region = replace(region, extent=replace(extent, fixed=False))
    return region if _lengths_are_known(scope, region) else None


def _parted_from_their_units(scope: Scope, region: Region) -> set[ir.Node]:
    """The nodes that read a border which is inseparable from them. They must leave the region."""
    inner = {value for value in region.borders if value.producer() in scope.inseparable}
    nodes = (*region.members, *region.whole) if inner else ()
    return {node for node in nodes if not reads_shape(node) and not inner.isdisjoint(node.inputs)}


def _collect_members(
    scope: Scope, root: ir.Node, last: Member, extent: Extent, virtual: Set[ir.Node]
) -> tuple[dict[ir.Node, Member], list[ir.Node]]:
    """Finds the members, given the root's own as `last`, and the nodes that run uncut with them."""
    members: dict[ir.Node, Member] = {}
    whole: list[ir.Node] = []
    unpacking: set[ir.Node] = set()
    demands: dict[ir.Node, _Demands] = defaultdict(list)
    queue = [-scope.position[root]]

    def member_at(node: ir.Node) -> Member | None:
        if node is root:
            return last
        return _as_member(scope, node, demands[node], extent) if node in virtual else None

    def demand_inputs(node: ir.Node, needs: Mapping[int, Span]) -> None:
        for position, value in enumerate(() if reads_shape(node) else node.inputs):
            if value is not None and (producer := scope.producer(value)):
                if producer not in demands:
                    heapq.heappush(queue, -scope.position[producer])
                demands[producer].append(needs.get(position))

    while queue:
        node = scope.nodes[-heapq.heappop(queue)]
        if member := member_at(node):
            members[node] = member
        elif unpacks_operand(scope, node) and not any(demands[node]):
            whole.append(node)
            unpacking.add(node)
        elif node in scope.shape_arithmetic and node not in virtual:
            whole.append(node)
        else:
            continue
        demand_inputs(node, member.needs if member else {})
    made = (value for node in (*members, *unpacking) for value in node.outputs)
    inside = unpacking.union(dependents(reversed(whole), made))
    return dict(reversed(members.items())), [node for node in reversed(whole) if node in inside]


def unpacks_operand(scope: Scope, node: ir.Node) -> bool:
    """Whether the node prepares a quantized operand, or computes on a dequantized constant.

    Runtimes fold none of that, so outside the loop its result would be held through every trip.
    """
    if node in scope.units.operands:
        return True
    source: ir.Node | None = node
    while source and source.inputs and all(map(scope.sizes.is_constant, source.outputs)):
        if source.op_type == "DequantizeLinear":
            return True
        source = scope.producer(given) if (given := source.inputs[0]) else None
    return False


def _as_member(scope: Scope, node: ir.Node, demands: _Demands, extent: Extent) -> Member | None:
    """None unless all the node's readers cut it alike, and a rule splits it that way."""
    span = demands[0]
    for other in demands:
        if span is None or other is None or other.cut != span.cut:
            return None
        span |= other
    if span is None or (split := scope.split(node, span.cut.axis)) is None:
        return None
    if any(scope.readers[value] and not scope.sizes.get(value) for value in node.outputs):
        return None
    if (tensor := scope.sizes.get(node.outputs[0])) is None:
        return None
    return member_for(scope, node, span, split, extent, tensor.shape[span.cut.axis].size)


def member_for(
    scope: Scope, node: ir.Node, span: Span, split: Split, extent: Extent, rows: int
) -> Member | None:
    """The node as a member that makes `span`, or None if its inputs can't be cut to match."""
    if (span.before or span.after) and not split.has_one_ratio:
        return None
    if split.lookup and span.cut.elastic:
        return None
    if any(tensor.is_measured for tensor in filter(None, map(scope.sizes.get, node.outputs))):
        return None
    needs = {}
    for position, link in split.links.items():
        if (tensor := scope.sizes.get(node.inputs[position])) is None:
            return None
        if (need := _input_span(span, link, tensor.shape[link.axis], extent)) is None:
            return None
        needs[position] = need
    return Member(span, rows, split, needs)


def _input_span(span: Span, link: Link, own: Extent, loop: Extent) -> Span | None:
    """The rows that an input must supply for `span` of the output."""
    if not (link.is_window or link.elastic or span.cut.elastic) and link.ratio == 1:
        return Span(Cut(link.axis, span.cut.scale), span.before, span.after, span.proportional)
    proportional = span.proportional and not link.is_window
    cut = Cut(link.axis, span.cut.scale * link.ratio)
    if link.elastic or span.cut.elastic:
        cut = replace(cut, elastic=own.over(loop) is None)
        exact = proportional and not span.before and not span.after
        return Span(cut) if exact and (not cut.elastic or own.divided(loop)) else None

    def halo(outer: int, extra: Fraction | int) -> int:
        stride = link.ratio.numerator
        return math.ceil((outer * link.ratio + extra) / stride) * stride

    return Span(cut, halo(span.before, link.before), halo(span.after, link.after), proportional)


def _lengths_are_known(scope: Scope, region: Region) -> bool:
    """Whether the model can work out the loop's length, and each shape that is read inside."""

    def measurable(value: ir.Value | None) -> bool:
        node = value.producer() if value else None
        if value is None or node is None or (member := region.members.get(node)) is None:
            return True
        is_readable = scope.sizes[value].shape[member.span.cut.axis].is_readable
        return is_readable or member.span.proportional or region.path_from_border(node) is not None

    measured = (node.inputs[0] for node in region.whole if reads_shape(node))
    has_length = region.extent.is_readable or region.length_source() is not None
    return has_length and all(map(measurable, measured))
