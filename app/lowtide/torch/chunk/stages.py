"""Divides a region among the fewest loops that its dependencies allow.

Two members share a loop unless one needs all of something that the other helps to make: a sum over
the loop's axis, a result that passes through an operator outside, or the end of the forward pass. A
later stage computes again the virtual values that it needs from an earlier one.

The backward pass need not wait if it is a multiple of one scalar. The whole region is then a single
stage of the forward pass, and nothing is computed twice.
"""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import or_
from typing import Self

from torch import fx

from lowtide.torch.chunk.cuts import Uncut, Window
from lowtide.torch.chunk.regions import Read, Region
from lowtide.torch.chunk.rules import needs_rows
from lowtide.torch.chunk.scope import Scope, Value


@dataclass(frozen=True)
class Ancestry:
    """Each node with all that must run before it, as a bit set over positions in the graph."""

    scope: Scope
    bits: Mapping[fx.Node, int]

    @classmethod
    def of(cls, scope: Scope) -> Self:
        bits: dict[fx.Node, int] = {}
        for at, node in enumerate(scope.nodes):
            bits[node] = reduce(or_, map(bits.__getitem__, scope.predecessors[node]), 1 << at)
        return cls(scope, bits)

    def among(self, nodes: Iterable[fx.Node]) -> int:
        return reduce(or_, (1 << self.scope.position[node] for node in nodes), 0)

    def up_to(self, nodes: Iterable[fx.Node]) -> int:
        return reduce(or_, map(self.bits.__getitem__, nodes), 0)

    def merging(self, stage: "Stage") -> Self | None:
        """With the stage as one node. None if that node would have to run before itself."""
        own, before = self.among(stage.own), self.up_to(stage.sources)
        if own & before:
            return None
        both = own | before
        return replace(self, bits={n: it | both if it & own else it for n, it in self.bits.items()})


@dataclass(frozen=True, eq=False)
class Stage:
    region: Region
    own: Sequence[fx.Node]
    """The members that no earlier stage runs."""
    nodes: Sequence[fx.Node]
    """What a trip runs, in order."""
    borders: Sequence[Read]
    """What it reads from outside the loop."""
    outputs: Sequence[Value]
    is_forward: bool
    factor: fx.Node | None = None
    """The scalar that is taken to be 1, so that backward operators can run in the forward pass."""

    @cached_property
    def windows(self) -> list[Window]:
        cuts = (cut for node in self.nodes for cut in self.region.members[node].cuts)
        return list(dict.fromkeys(cut.window for cut in cuts))

    @cached_property
    def factor_slice(self) -> set[fx.Node]:
        """The nodes outside the loop on a path from the factor to a border. They run with 1 too."""
        factors, found = self.region.scope.factors, set()
        pending = [operand for operand, _ in self.borders] if self.factor else []
        for node in pending:
            if node not in found and self.factor in factors.get(node, ()):
                found.add(node)
                pending += [] if node is self.factor else node.all_input_nodes
        return found

    @cached_property
    def sources(self) -> set[fx.Node]:
        """What must exist before the loop can start."""
        read = {operand for operand, _ in self.borders}
        read.update(*(node.all_input_nodes for node in self.factor_slice - {self.factor}))
        return read - self.factor_slice


def stages_of(region: Region, ancestry: Ancestry, taken: Container[fx.Node]) -> list[Stage]:
    """Empty if some member can't be placed."""
    scope = region.scope
    forward = [node for node in region.members if node not in scope.backward]
    backward = [node for node in region.members if node in scope.backward]
    closed = _bridged(region, [*forward, *backward], ancestry, taken, wholly=True)
    if closed and (stage := _hoisted(closed, ancestry)):
        return [stage]
    for members in (forward, backward):
        region = _bridged(region, members, ancestry, taken, wholly=False) or region
    return _staged(region, _levels(region, ancestry))


def _bridged(
    region: Region,
    members: Sequence[fx.Node],
    ancestry: Ancestry,
    taken: Container[fx.Node],
    *,
    wholly: bool,
) -> Region | None:
    """With the operators on small values, such as a row's maximum, that lie between `members`.

    `wholly` gives up at the first that reads a piece and can't be taken in.
    """
    scope, bridged = region.scope, replace(region, members=dict(region.members))
    pending, before = list(members), ancestry.up_to(members)
    for member in pending:
        pieces = filter(bridged.cut, scope.values_of(member))
        for reader in (reader for value in pieces for reader, _ in scope.readers[value]):
            if reader in bridged.members or not before >> scope.position[reader] & 1:
                continue
            is_small = not any(map(region.is_large, scope.values_of(reader)))
            if is_small and reader not in taken and (split := bridged.split_to_read(reader)):
                bridged.members[reader] = split
                pending.append(reader)
            elif wholly:
                return None
    return bridged


def _hoisted(region: Region, ancestry: Ancestry) -> Stage | None:
    """The earliest scalar that serves is best: a later one may be a quotient by a count of 0."""
    factors, members = region.scope.factors, ancestry.among(region.members)
    late = [factors[member] for member in region.members if member in factors]
    shared = [it for it in (late[0] if late else ()) if all(it in each for each in late)]
    stages = _staged(region, dict.fromkeys(_in_order(region), 0)) if shared else []
    for stage in (replace(it, is_forward=True, factor=each) for it in stages for each in shared):
        is_early = factors.keys().isdisjoint(stage.sources)
        is_apart = region.members.keys().isdisjoint(stage.factor_slice)
        if is_early and is_apart and not ancestry.up_to(stage.sources) & members:
            return stage
    return None


def _in_order(region: Region) -> list[fx.Node]:
    scope = region.scope
    return sorted(region.members, key=lambda node: (node in scope.backward, scope.position[node]))


def _levels(region: Region, ancestry: Ancestry) -> dict[fx.Node, int]:
    """The earliest stage that each member can run in."""
    scope = region.scope
    levels: dict[fx.Node, int] = {}
    stages: list[int] = []
    forward_count = 0
    for member in _in_order(region):
        level = forward_count if member in scope.backward else 0
        for read in region.reads(member):
            if region.is_internal(read):
                level = max(level, levels[scope.base(read[0])[0]])
            else:
                awaited = (at + 1 for at, it in enumerate(stages) if it & ancestry.bits[read[0]])
                level = max([level, *awaited])
        stages += [0] * (level + 1 - len(stages))
        stages[level] |= ancestry.among([member])
        levels[member] = level
        forward_count = forward_count if member in scope.backward else len(stages)
    return levels


def _staged(region: Region, levels: Mapping[fx.Node, int]) -> list[Stage]:
    """Works from the last stage back, since each says which values it needs from earlier ones."""
    scope = region.scope
    whole = dict.fromkeys(_needed_outside(region))
    stages = []

    def is_rerun(value: Value) -> bool:
        is_virtual = region.is_large(value) or region.placement(value) is Uncut.PRIVATE
        return is_virtual and value not in whole and value[0] not in scope.snapshots.pinned

    for level in sorted({*levels.values()}, reverse=True):
        outputs = [value for value in whole if levels[value[0]] == level]
        pending = list(dict.fromkeys(maker for maker, _ in outputs))
        nodes, borders = set(pending), []
        for read in (read for member in pending for read in region.reads(member)):
            maker, _ = value = scope.base(read[0])
            if not region.is_internal(read):
                borders.append(read)
            elif levels[maker] != level and not is_rerun(value):
                borders.append(read)
                whole[value] = None
            elif maker not in nodes:
                nodes.add(maker)
                pending.append(maker)
        own = [member for member, at in levels.items() if at == level]
        ordered = [member for member in levels if member in nodes]
        is_forward = own[0] not in scope.backward
        stages.append(Stage(region, own, ordered, [*dict.fromkeys(borders)], outputs, is_forward))
    if Uncut.PRIVATE in map(region.placement, whole) or any(map(_has_unsafe_empty_pieces, stages)):
        return []
    return [stage for stage in reversed(stages) if stage.outputs]


def _needed_outside(region: Region) -> Iterator[Value]:
    scope = region.scope
    for member in region.members:
        for read in region.reads(member):
            if (value := scope.base(read[0]))[0] in region.members and not region.is_internal(read):
                yield value
        for value in scope.values_of(member):
            if any(reader not in region.members for reader, _ in scope.readers[value]):
                yield value


def _has_unsafe_empty_pieces(stage: Stage) -> bool:
    """Some trips miss a narrow window altogether, and not every kernel can run on no rows."""
    return len(stage.windows) > 1 and any(needs_rows(stage.region.call(it)) for it in stage.nodes)
