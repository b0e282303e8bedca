"""Finds the nodes that need make only a slice of their outputs, and for which that pays.

A node is a member if all its readers want the same rows of it, and an axis rule makes those from
the same rows of inputs that are as long. The same bounds then hold above the node at any length.
Nothing is computed twice: a value that any reader needs whole is a border, and is sliced.

Nodes are visited latest first, so the members so far are always a region. The cheapest of those
regions wins, and the empty one competes.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import onnx_ir as ir

from lowtide.graph.onnx.costs import FLOPS_PER_BYTE
from lowtide.graph.onnx.operators import is_operator
from lowtide.graph.onnx.symbolic import Dim, Guards
from lowtide.graph.onnx.symbolic.dims import Undecided, hint, is_readable, symbols
from lowtide.graph.onnx.symbolic.solver import nonnegative_if
from lowtide.passes.chunk.cost import DISPATCH_WORK
from lowtide.passes.chunk.rules.op import Blocked, Link, Op, Piece, Split, require
from lowtide.passes.chunk.scope import Scope, reads_shape
from lowtide.passes.chunk.sizes import Extent, Shape, Tensor
from lowtide.passes.slices.outputs import Root
from lowtide.passes.slices.rows import Rows

_GUARD_WORK = 2 * DISPATCH_WORK
_CHECK_GUARDS = 8
"""Joining the guards, and selecting bounds by them, costs as much as so many more."""
_LONG_AXIS = 1024


@dataclass(frozen=True)
class Cut:
    axis: int
    rows: Rows
    merged: Shape = ()
    """The axes that were merged into the value's first one, if `axis` is one of those.

    Exporters flatten [batch, tokens, features] for each Gemm. No border may be cut like this.
    """

    @property
    def own_axis(self) -> int:
        return 0 if self.merged else self.axis

    def extent(self, tensor: Tensor) -> Extent:
        return (self.merged or tensor.shape)[self.axis]

    def share(self, tensor: Tensor) -> float:
        """Of the whole. A sample that is all kept, such as a decoding step, says too little."""
        length = (extent := self.extent(tensor)).size
        if not extent.is_constant and self.rows.count(length) == length:
            length = max(length, _LONG_AXIS)
        return self.rows.count(length) / max(length, 1)


@dataclass(frozen=True)
class Member:
    cut: Cut
    needs: dict[int, Cut]
    """Of each input that is cut, by position."""
    patch: Callable[[Piece], None] | None
    guards: Guards


Region = dict[ir.Node, Member]
"""In the graph's order."""


def cheapest_region(scope: Scope, roots: Sequence[Root], *, may_guard: bool) -> Region:
    cuts = {root.node: cut for root in roots if (cut := _cut_of(scope, root))}
    copies = {(node.inputs[0], cut): _copy_work(scope, node, 0, cut) for node, cut in cuts.items()}
    least, best = sum(copies.values()), 0
    # Under a guard, the roots stay to slice what the region then makes whole.
    work = least + _GUARD_WORK * _CHECK_GUARDS if may_guard else 0.0
    members: Region = {}
    guards: set[Dim] = set()
    for node, member in _members(scope, cuts, may_guard=may_guard):
        members[node] = member
        work += _GUARD_WORK * len(member.guards - guards)
        guards |= member.guards
        work -= (1 - member.cut.share(scope.sizes[node.outputs[0]])) * scope.work[node]
        for value in node.outputs:
            copies.pop((value, member.cut), None)
        for position, cut in member.needs.items():
            border, may_slice = (node.inputs[position], cut), _may_slice(node, position, cut)
            copy = _copy_work(scope, node, position, cut) if may_slice else math.inf
            copies[border] = max(copy, copies.get(border, 0))
        if (total := work + sum(copies.values())) < least:
            least, best = total, len(members)
    return dict(reversed(list(islice(members.items(), best))))


def _cut_of(scope: Scope, root: Root) -> Cut | None:
    tensor = scope.sizes.get(root.node.inputs[0])
    if tensor and tensor.has_proven_rank and -len(tensor.shape) <= root.axis < len(tensor.shape):
        return Cut(root.axis % len(tensor.shape), root.rows)
    return None


def _copy_work(scope: Scope, reader: ir.Node, position: int, cut: Cut) -> float:
    tensor = scope.sizes[scope.op(reader).input(position)]
    return DISPATCH_WORK + 2 * FLOPS_PER_BYTE * cut.share(tensor) * tensor.nbytes


def _may_slice(reader: ir.Node, position: int, cut: Cut) -> bool:
    """Runtimes fuse a node with the quantization around it, which a Slice between would undo."""
    producer = value.producer() if (value := reader.inputs[position]) else None
    is_dequantized = producer is not None and producer.op_type == "DequantizeLinear"
    return not (cut.merged or is_dequantized or reader.op_type == "QuantizeLinear")


def _members(
    scope: Scope, roots: dict[ir.Node, Cut], *, may_guard: bool
) -> Iterator[tuple[ir.Node, Member]]:
    """Latest first. It ends at the last node that a guard reads, which must run before them all."""
    returned = scope.graph.outputs
    made_at = {value.name: at for node, at in scope.position.items() for value in node.outputs}
    demands: dict[ir.Value, set[Cut | None]] = defaultdict(set, {v: {None} for v in returned})
    measured: set[ir.Value] = set()
    last_read = -1
    for node in reversed(scope.nodes):
        if (position := scope.position[node]) <= last_read:
            return
        needs = {0: roots[node]} if node in roots else {}
        wanted = set[Cut | None]().union(*(demands[value] for value in node.outputs))
        if node not in roots and len(wanted) == 1 and (cut := wanted.pop()):
            with suppress(Blocked, Undecided):
                require(not cut.merged or measured.isdisjoint(node.outputs))
                member = _as_member(scope, node, cut)
                require(all(map(is_readable, member.guards)) if may_guard else not member.guards)
                read = (made_at.get(s.value, -1) for dim in member.guards for s in symbols(dim))
                require((latest := max(read, default=-1)) < position)
                needs, last_read = member.needs, max(last_read, latest)
                yield node, member
        if reads_shape(node) and scope.sizes.get(node.outputs[0]):
            measured.update(scope.reads[node])
            continue
        for at, value in enumerate(node.inputs):
            if value is not None:
                demands[value].add(needs.get(at))
        for value in set(scope.reads[node]).difference(node.inputs):
            demands[value].add(None)


def _as_member(scope: Scope, node: ir.Node, cut: Cut) -> Member:
    op, sizes = scope.op(node), scope.sizes
    require(all(sizes.get(value) for value in node.outputs if scope.readers[value]))
    require(all(map(op.is_sized, op.positions)))
    require(op.out and not sizes.is_constant(node.outputs[0]))
    split, needs = _by_rule(scope, node, cut) or _by_merging(op, cut)
    tensors = list(filter(None, map(sizes.get, (*node.inputs, *node.outputs))))
    require(all(tensor.has_proven_rank for tensor in tensors))
    guards = split.guards.union(
        *(tensor.guards for tensor in tensors),
        *(sizes[op.input(position)].content_guards for position in split.settings),
        _keeps_a_row(cut.rows, cut.extent(sizes[node.outputs[0]])),
    )
    if split.patch:  # In the operand of a Reshape, a 0 does not mean an empty axis.
        require(all(extent.size for extent in op.out))
        guards = guards.union(*(_at_least(extent, 1) for extent in op.out))
    return Member(cut, needs, split.patch, guards)


def _by_rule(scope: Scope, node: ir.Node, cut: Cut) -> tuple[Split, dict[int, Cut]] | None:
    split = scope.split(node, cut.own_axis)
    if not (
        split and split.links and all(each == Link(each.axis) for each in split.links.values())
    ):
        return None
    # Other patches may ask where the rows start, which only a plain range can say.
    is_range = cut.rows.step == 1 and not cut.merged
    if split.patch and not (is_range or is_operator(node, "Reshape")):
        return None
    if cut.merged:
        is_leading = all(link.axis == 0 for link in split.links.values())
        return (split, dict.fromkeys(split.links, cut)) if is_leading else None
    return split, {position: replace(cut, axis=link.axis) for position, link in split.links.items()}


def _by_merging(op: Op, cut: Cut) -> tuple[Split, dict[int, Cut]]:
    """For a Reshape that merges the leading axes into one, or parts them again."""
    require(is_operator(op.node, "Reshape"))
    parted, flat = (op.shape(), op.out) if cut.merged else (op.out, op.shape())
    leading = parted[: len(parted) - len(flat) + 1]
    require(0 < len(flat) < len(parted) and cut.axis < len(leading))
    require(all(map(op.same, flat, (op.product(leading), *parted[len(leading) :]))))
    if cut.merged:
        require(len(leading) == len(cut.merged) and all(map(op.same, leading, cut.merged)))
        patch, need = partial(_merge, len(leading)), replace(cut, merged=())
    else:
        require(all(map(hint, op.contents(1).tolist())))
        patch, need = partial(_part, cut.axis), replace(cut, merged=leading)
    return Split({}, patch, frozenset(op.assumed), frozenset(op.consulted)), {0: need}


def _merge(count: int, piece: Piece) -> None:
    build, value = piece.build, piece.input(0)
    others = range(count, len(build.sizes[value].shape))
    piece.inputs[1] = build.ints(-1, *(build.length(value, axis) for axis in others))


def _part(axis: int, piece: Piece) -> None:
    build, shape = piece.build, piece.input(1)
    piece.inputs[1] = build.with_entry(shape, axis, piece.rows(build.entry(shape, axis)))


def _keeps_a_row(rows: Rows, extent: Extent) -> Guards:
    """Not every kernel takes an empty tensor, so none gets one that it did not get before."""
    require(rows.count(extent.size))
    least, most = rows.nonempty_lengths(extent.size)
    below = frozenset[Dim]() if most is None else nonnegative_if(most - extent.dim)
    return below | (_at_least(extent, least) if least > 1 else frozenset())


def _at_least(extent: Extent, length: int) -> Guards:
    return nonnegative_if(extent.dim - length)
