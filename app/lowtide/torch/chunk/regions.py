"""Regions: the operators, of both passes, that make and read large tensors along one axis.

A value above the policy's size is virtual: it should exist only in pieces. So its maker and all its
readers belong together, as far as the axis rules carry one cut from each to the next.
"""

from collections.abc import Container, Iterator
from dataclasses import dataclass, field

from torch import fx

from lowtide.torch.call import Call
from lowtide.torch.chunk.cuts import Cut, Placement, Uncut, Window, shape_of
from lowtide.torch.chunk.rules import RESHAPES, Split
from lowtide.torch.chunk.scope import Scope, Value, views_behind
from lowtide.torch.operators import traced, view_chain

Read = tuple[fx.Node, Cut | None]
"""An operand, and the cut in which a member takes it."""


@dataclass
class Region:
    scope: Scope
    keep_bytes: int
    members: dict[fx.Node, Split] = field(default_factory=dict)

    def call(self, member: fx.Node) -> Call:
        call = self.scope.call(member)
        assert call is not None
        return call

    def is_large(self, value: Value) -> bool:
        return self.scope.size_bytes(value) > self.keep_bytes

    def reads(self, member: fx.Node) -> Iterator[Read]:
        operands = (operand for _, operand in self.call(member).operands)
        return zip(operands, self.members[member].operands, strict=True)

    def placement(self, value: Value) -> Placement | None:
        """How the region makes a value. None if it does not."""
        maker, index = value
        return self.members[maker].results[index] if maker in self.members else None

    def cut(self, value: Value) -> Cut | None:
        placement = self.placement(value)
        return placement if isinstance(placement, Cut) else None

    def placement_through_views(self, operand: fx.Node) -> Placement | None:
        placement = self.placement(self.scope.base(operand))
        for view, index in reversed(views_behind(operand)):
            split = isinstance(placement, Cut) and self.scope.split(view, 0, placement)
            if not split:
                return None
            placement = split.results[index]
        return placement

    def is_internal(self, read: Read) -> bool:
        """The reader can take the very piece that the same trip makes."""
        operand, cut = read
        return self.placement_through_views(operand) == (cut or Uncut.PRIVATE)

    def split_to_read(self, node: fx.Node) -> Split | None:
        """The way for an operator to read, in pieces, something that the region makes."""
        call = self.scope.call(node)
        for port, (_, operand) in enumerate(call.operands if call else ()):
            cut = self.placement_through_views(operand)
            if isinstance(cut, Cut) and (split := self.scope.split(node, port, cut)):
                return split
        return None


def cuts_of(scope: Scope, value: Value) -> list[Cut]:
    """A cut along each axis that the value has, or that a reshape of it brings out."""
    views = [view for _, operand in scope.readers[value] for view in view_chain(operand)]
    reshapes = (view for view in views if (call := scope.call(view)) and call.name in RESHAPES)
    found = (
        _cut_of_base(scope, view, Cut(axis, Window(0, rows)))
        for view in dict.fromkeys([*views[-1:], *reshapes])
        for axis, rows in enumerate(shape_of(traced(view)))
        if rows != 1
    )
    return list(dict.fromkeys(filter(None, found)))


def grow(scope: Scope, seed: Value, cut: Cut, keep_bytes: int, taken: Container[fx.Node]) -> Region:
    """All that is joined to `seed` by virtual values. The first cut to reach an operator holds."""
    region = Region(scope, keep_bytes)
    pending: list[fx.Node] = []

    def is_free(node: fx.Node) -> bool:
        return node in scope.operators and node not in region.members and node not in taken

    def admit(node: fx.Node, split: Split | None) -> None:
        if split:
            region.members[node] = split
            pending.append(node)

    def admit_maker(value: Value, cut: Cut | None) -> None:
        maker, index = value
        if cut and is_free(maker) and region.is_large(value) and (call := scope.call(maker)):
            admit(maker, scope.split(maker, len(call.operands) + index, cut))

    admit_maker(seed, cut)
    for member in pending:
        for operand, needed in region.reads(member):
            admit_maker(scope.base(operand), needed and _cut_of_base(scope, operand, needed))
        for value in filter(region.is_large, scope.values_of(member)):
            for reader, _ in scope.readers[value]:
                if is_free(reader):
                    admit(reader, region.split_to_read(reader))
    return region


def _cut_of_base(scope: Scope, operand: fx.Node, cut: Cut) -> Cut | None:
    for view, index in views_behind(operand):
        split = scope.split(view, 1 + index, cut)
        if split is None or split.operands[0] is None:
            return None
        cut = split.operands[0]
    return cut
