"""Sliding windows: a loop hands rows from one trip to the next, in place of computing them again.

A halo grows with every convolution, so a deep stack of them repeats most of its work. Here some
members are *carried*. A trip computes only those of their rows that no earlier trip has, and takes
the others from the loop's state, so halos start from nothing again behind each carried member.
Joining the two is a copy, which can as well add the zeros that a convolution pads with. Such a
reader then runs without padding along the axis, and makes no row that must be cropped away.

Early members then run ahead of the root. The loop starts before row 0 so that they can, and the
results of those warm-up trips are dropped. `Trip` keeps every piece within its tensor and gives it
at least one granule of rows, so a member that has nothing to do yet, or any more, makes a few rows
that nobody uses.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial, reduce
from itertools import accumulate
from operator import or_

import onnx_ir as ir

from lowtide.passes.chunk.region import Member, Region, Span, member_for
from lowtide.passes.chunk.scope import Scope
from lowtide.passes.chunk.sizes import Extent, Sizes

_LEAST_WORK_SHARE = 1 / 32
"""A member with less of the region's work before it is cheap to compute again."""

_LEAST_GAP_ROWS = 16
"""A cheap member runs apart for readers this far apart, as at the two ends of a long skip."""

_DTYPES = frozenset(ir.DataType[name] for name in ("FLOAT", "FLOAT16", "DOUBLE", "INT8", "UINT8"))


def with_sliding_window(scope: Scope, region: Region) -> Region | None:
    """The same members, with narrow halos. None if no member can or need be carried."""
    region = _looking_up_in_borders(region)
    if region.reduction or not region.with_halos or not _keeps_lengths(region):
        return None
    work_so_far = list(accumulate(scope.work[node] for node in region.members))
    members: dict[ir.Node, Member] = {}
    carried: dict[ir.Node, Span] = {}
    for (node, old), work in zip(reversed(region.members.items()), work_so_far[::-1], strict=True):
        needs = _needs(node, members) or [old.span]
        span, is_cheap = reduce(or_, needs), work < _LEAST_WORK_SHARE * work_so_far[-1]
        if span.rows(0) > 0 and not is_cheap and _can_carry(scope, region, node):
            members |= {reader: _unpadded(members[reader]) for reader, _ in _uses(node, members)}
            carried[node] = reduce(or_, _needs(node, members))
            span = replace(span, before=-span.after)
        making = partial(
            member_for, scope, node, split=old.split, extent=region.extent, rows=old.rows
        )
        if (member := making(span)) is None:
            return None
        parts = tuple(filter(None, map(making, _clusters(needs)))) if is_cheap else ()
        members[node] = replace(member, parts=parts) if len(parts) > 1 else member
    if not carried:
        return None
    return replace(region, members=dict(reversed(members.items())), carried=carried)


def axis_as_long_as(extent: Extent, region: Region, sizes: Sizes) -> tuple[ir.Value, int] | None:
    """A border's axis, from which the model can read that length before the loop runs."""
    for value in region.borders:
        if (tensor := sizes.get(value)) and extent in tensor.shape:
            return value, tensor.shape.index(extent)
    return None


def _uses(node: ir.Node, members: Mapping[ir.Node, Member]) -> list[tuple[ir.Node, int]]:
    return [use for value in node.outputs for use in value.uses() if use.node in members]


def _needs(node: ir.Node, members: Mapping[ir.Node, Member]) -> list[Span]:
    return [run.needs[at] for reader, at in _uses(node, members) for run in members[reader].runs]


def _clusters(spans: list[Span]) -> list[Span]:
    """Merges the spans that lie close together."""
    merged: list[Span] = []
    for span in sorted(spans, key=lambda span: -span.before):
        is_close = merged and -span.before - merged[-1].after < _LEAST_GAP_ROWS
        merged.append(merged.pop() | span if is_close else span)
    return merged


def _unpadded(member: Member) -> Member:
    """The member with its padding left to its input, if it can be. Its halo is that padding."""
    if not (unpad := member.split.unpad):
        return member
    link = member.split.links[0]
    need = replace(member.needs[0], padding=(int(link.before), int(link.after)))
    return replace(member, split=replace(member.split, patch=unpad), needs={0: need})


def _looking_up_in_borders(region: Region) -> Region:
    """What exists whole anyway need not be cut for a lookup, so its length does not matter."""
    uncut = {
        node: replace(member, split=replace(member.split, links={}), needs={})
        for node, member in region.members.items()
        if member.split.lookup and node.inputs[0] in region.borders
    }
    return replace(region, members=region.members | uncut) if uncut else region


def _keeps_lengths(region: Region) -> bool:
    """Whether each value's length is a fixed multiple of the loop's, for a strip of any size."""
    links = (link for member in region.members.values() for link in member.split.links.values())
    return not any(it.ratio > 1 or it.growth or it.elastic or it.approximate for it in links)


def _can_carry(scope: Scope, region: Region, node: ir.Node) -> bool:
    """Only what a window reads is carried, so that no copy comes between two fused nodes."""
    if len(node.outputs) > 1 or (tensor := scope.sizes[node.outputs[0]]).dtype not in _DTYPES:
        return False
    if node in scope.inseparable:
        return False
    uses = _uses(node, region.members)
    for reader, _ in uses:
        uses += _uses(reader, region.members) if reader in scope.units.operands else []
    links = (region.members[reader].split.links.get(position) for reader, position in uses)
    axis = region.members[node].span.cut.axis
    others = (extent for own, extent in enumerate(tensor.shape) if own != axis)
    return any(link and link.is_window for link in links) and all(
        extent.is_constant or axis_as_long_as(extent, region, scope.sizes) for extent in others
    )
