"""Moves slices above the nodes of a region, which then run on those rows alone.

They move twice: as far as proven shapes allow, and from there as far as guards do. If a guard
fails, the second region's slices are whole, no operand is patched, and its roots slice after all.
That takes no If, in whose branches a runtime would prepare each weight twice. It also leaves the
first region's saving, which is usually the larger one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

import onnx_ir as ir

from lowtide.graph.onnx.conversion import opset_of
from lowtide.graph.onnx.operators import is_operator
from lowtide.graph.onnx.structure import FreshNames
from lowtide.graph.onnx.symbolic import Dim
from lowtide.graph.onnx.symbolic.dims import Symbol, dim_of
from lowtide.passes.chunk.builder import Index, SizedBuilder
from lowtide.passes.chunk.guards import GuardWriter
from lowtide.passes.chunk.rules.op import Piece
from lowtide.passes.chunk.scope import Scope, reads_shape
from lowtide.passes.chunk.sizes import Extent, Sizes, Tensor
from lowtide.passes.edits import drop_unused, graph_of
from lowtide.passes.onnx_program import SizedModel
from lowtide.passes.slices.outputs import Root
from lowtide.passes.slices.region import Cut, Member, Region, cheapest_region
from lowtide.passes.slices.rows import ALL, Rows


@dataclass(frozen=True)
class Hoisted:
    nodes: int = 0
    """How many nodes now make only a slice."""
    guarded_nodes: int = 0

    def __add__(self, other: "Hoisted") -> "Hoisted":
        return Hoisted(self.nodes + other.nodes, self.guarded_nodes + other.guarded_nodes)


def hoist(sized: SizedModel, roots: Sequence[Root]) -> Hoisted:
    """Edits the model in place."""
    model, hoisted = sized.model.ir, Hoisted()
    for may_guard in (False, True):
        sizes = Sizes.of(model, sized.inputs, sized.traced, speculates=may_guard)
        names, moved = FreshNames(model.graph), []
        for graph in dict.fromkeys(graph_of(root.node) for root in roots):
            build = SizedBuilder(names, opset_of(sized.model), sizes, prefix="slices/")
            own = [root for root in roots if root.node.graph is graph]
            for root in () if may_guard else own:
                _share_with_gathers(build.nested(), root)
            scope = Scope(graph, sizes, build.opset)
            region = cheapest_region(scope, own, may_guard=may_guard)
            writer = _Writer(build, region, _check(build, model, region))
            moved += writer.write(scope, own)
            hoisted += Hoisted(len(region), len(region) * (writer.holds is not None))
        drop_unused(model.graph)
        roots = [root for root in moved if root.node.graph]
    return hoisted


def _share_with_gathers(build: SizedBuilder, root: Root) -> None:
    """A pooler that reads the one row that is kept does not need the others."""
    whole, part = root.node.inputs[0], root.node.outputs[0]
    if not (whole and (tensor := build.sizes.get(whole)) and tensor.has_proven_rank):
        return
    if whole.graph is not root.node.graph or not whole.producer():  # Its readers may come first.
        return
    for reader, position in list(whole.uses()):
        if is_operator(reader, "Gather") and position == 0 and reader.graph is root.node.graph:
            index, rank = build.sizes.get(reader.inputs[1]), len(tensor.shape)
            if index is None or index.data is None or index.data.size != 1:
                continue
            is_same_axis = (reader.attributes.get_int("axis", 0) - root.axis) % rank == 0
            if is_same_axis and Rows.around(index.data.item()) == root.rows:
                reader.replace_input_with(0, part)
                reader.replace_input_with(1, build.constant(index.data * 0))
                build.insert_before(root.node)


def _check(build: SizedBuilder, model: ir.Model, region: Region) -> ir.Value | None:
    """Whether the region's guards hold, if it has any."""
    if not (guards := frozenset[Dim]().union(*(member.guards for member in region.values()))):
        return None
    build.sources = ir.convenience.create_value_mapping(model.graph)
    return GuardWriter(build).check(guards, next(iter(region))).holds


@dataclass(frozen=True)
class _Part:
    """A value's rows. `border` and its slice have the same axis at `axis`, to be measured there."""

    value: ir.Value
    border: ir.Value
    sliced_border: ir.Value
    axis: int


class _Writer:
    """Puts each member's copy before it. The member is dead once its readers are replaced too."""

    def __init__(self, build: SizedBuilder, region: Region, holds: ir.Value | None) -> None:
        self._build, self._region, self.holds = build, region, holds
        self._parts: dict[tuple[ir.Value | None, Cut], _Part] = {}
        self._border_slices: list[Root] = []

    def write(self, scope: Scope, roots: Sequence[Root]) -> list[Root]:
        """Gives the slices that might be hoisted further."""
        unmoved = [root for root in roots if not self._member_for(root.node.inputs[0])]
        for node in scope.nodes:
            if member := self._region.get(node):
                self._write_member(node, member)
            elif reads_shape(node) and (member := self._member_for(node.inputs[0])):
                self._restore_shape(node, member.cut)
        for root in roots:
            if member := self._member_for(root.node.inputs[0]):
                self._retire(root.node, member.cut)
        return [*unmoved, *self._border_slices]

    def _member_for(self, value: ir.Value | None) -> Member | None:
        return self._region.get(node) if value and (node := value.producer()) else None

    def _write_member(self, node: ir.Node, member: Member) -> None:
        build, given = self._build, list(node.inputs)
        parts = [self._part(node.inputs[position], cut) for position, cut in member.needs.items()]
        for position, part in zip(member.needs, parts, strict=True):
            given[position] = part.value
        source = parts[0]
        piece = Piece(
            build,
            list(given),
            dict(node.attributes),
            first_row=lambda: self._first_row(source, member.cut.rows),
            rows=lambda _: build.length(source.sliced_border, source.axis),
        )
        if member.patch:
            member.patch(piece)
        inputs = [
            new and self._if_it_holds(new, old) for new, old in zip_longest(piece.inputs, given)
        ]
        copy = build.copy(node, inputs, piece.attributes)
        for old, new in zip(node.outputs, copy.outputs, strict=True):
            if tensor := build.sizes.get(old):
                build.sizes[new] = _sliced(tensor, member.cut)
                self._parts[old, member.cut] = replace(source, value=new)
        build.insert_before(node)

    def _part(self, value: ir.Value | None, cut: Cut) -> _Part:
        assert value is not None
        if (value, cut) not in self._parts:
            like, bounds = _sliced(self._build.sizes[value], cut), self._bounds(cut, cut.rows, ALL)
            sliced = self._build.op("Slice", value, *bounds, like=like)
            self._border_slices.append(Root(self._build.nodes[-1], cut.axis, cut.rows))
            self._parts[value, cut] = _Part(sliced, value, sliced, cut.axis)
        return self._parts[value, cut]

    def _restore_shape(self, reader: ir.Node, cut: Cut) -> None:
        """A Shape node goes on giving the whole's shape, so that arithmetic on it holds."""
        build, part = self._build, self._parts[reader.inputs[0], cut]
        own, length = build.shape(part.value), build.length(part.border, part.axis)
        shape = self._if_it_holds(build.with_entry(own, cut.axis, length), own)
        whole = build.part_of_shape(shape, reader) if reader.attributes else shape
        build.splice(reader, {reader.outputs[0]: whole})

    def _retire(self, root: ir.Node, cut: Cut) -> None:
        """It keeps its output, which the graph may return."""
        inputs = [self._parts[root.inputs[0], cut].value]
        if self.holds is None:
            root.op_type = "Identity"
        else:
            inputs += self._bounds(cut, ALL, cut.rows)
            self._build.insert_before(root)
        root.resize_inputs(len(inputs))
        for position, value in enumerate(inputs):
            root.replace_input_with(position, value)

    def _bounds(self, cut: Cut, rows: Rows, otherwise: Rows) -> list[ir.Value]:
        """The operands of a Slice, which takes `rows` if the guards hold."""
        build = self._build
        start = build.select(self.holds, rows.start, otherwise.start)
        stop = build.select(self.holds, rows.stop, otherwise.stop)
        step = build.select(self.holds, rows.step, otherwise.step)
        return list(map(build.ints, (start, stop, cut.axis, step)))

    def _first_row(self, part: _Part, rows: Rows) -> Index:
        build, length = self._build, self._build.length(part.border, part.axis)
        first = rows.start if rows.start >= 0 else build.max(build.add(length, rows.start), 0)
        return build.select(self.holds, first, 0)

    def _if_it_holds(self, patched: ir.Value, original: ir.Value | None) -> ir.Value:
        if self.holds is None or original is None or patched is original:
            return patched
        like = replace(self._build.sizes[patched], data=None, constant=False, contents=None)
        return self._build.op("Where", self.holds, patched, original, like=like)


def _sliced(tensor: Tensor, cut: Cut) -> Tensor:
    """Its length is left open, so that a patch that needs it reads it in the run."""
    size = round(cut.share(tensor) * tensor.shape[cut.own_axis].size)
    length = Extent(dim_of(Symbol("opaque", "rows")), size, fixed=False, varies=True)
    return tensor.along(cut.own_axis, length)
