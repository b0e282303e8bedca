"""The language of axis rules: how the inputs of a node follow one axis of its output.

A rule sees an `Op`, which is one node with its sizes. It gives a `Split`, or raises `Blocked`.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import reduce
from typing import Any

import onnx_ir as ir

from lowtide.graph.onnx.symbolic import Dim, Guards
from lowtide.graph.onnx.symbolic.dims import degree, hint, is_readable, nearby, slope, symbols
from lowtide.graph.onnx.symbolic.solver import nonnegative_if
from lowtide.graph.onnx.symbolic.tensors import mapped, packed
from lowtide.graph.onnx.tensor_info import Array
from lowtide.passes.chunk.builder import Index, SizedBuilder
from lowtide.passes.chunk.sizes import ONE, Extent, Shape, Sizes, Tensor

_MOST_AXES = 16
_SIZED_BY_FLOATS = ("Resize", "Upsample")


class Blocked(Exception):
    """The node can't be split along that axis, or too little is known to say."""


@dataclass(frozen=True)
class Op:
    """A node with its sizes. Asking for what is not known raises Blocked."""

    node: ir.Node
    sizes: Sizes
    opset: int
    assumed: set[Dim] = field(default_factory=set)
    """The guards that the rule has added to those of the node's tensors."""
    consulted: set[int] = field(default_factory=set)
    """The inputs whose contents it has read."""

    @property
    def out(self) -> Shape:
        return self._shape(self.node.outputs[0])

    @property
    def positions(self) -> list[int]:
        return [position for position, value in enumerate(self.node.inputs) if value is not None]

    @property
    def settings(self) -> Hashable:
        """The contents of the inputs that a rule may read. All other contents are weights."""

        def setting(tensor: Tensor | None) -> Hashable:
            if tensor is None or (data := tensor.contents) is None:
                return None
            if data.dtype == object:
                return tuple(data.flat)
            may_size = data.dtype.kind in "ib" or self.node.op_type in _SIZED_BY_FLOATS
            is_setting = data.dtype == "int64" or (may_size and data.size <= _MOST_AXES)
            return data.tobytes() if is_setting else None

        return tuple(map(setting, map(self.sizes.get, self.node.inputs)))

    def has(self, position: int) -> bool:
        return position in self.positions

    def is_sized(self, position: int) -> bool:
        return self.sizes.get(self.node.inputs[position]) is not None

    def gives(self, position: int) -> bool:
        """Whether the node has that optional output."""
        return any(value.name for value in self.node.outputs[position : position + 1])

    def input(self, position: int) -> ir.Value:
        if (value := self.node.inputs[position]) is None or self.sizes.get(value) is None:
            raise Blocked
        return value

    def dtype(self, position: int = 0) -> ir.DataType:
        return self.sizes[self.input(position)].dtype

    def shape(self, position: int = 0) -> Shape:
        return self._shape(self.node.inputs[position])

    def attr(self, name: str, default: Any = None) -> Any:
        attribute = self.node.attributes.get(name)
        return default if attribute is None else attribute.value

    def contents(self, position: int) -> Array:
        """An input's entries, as numbers or symbolic sizes."""
        if (contents := self.sizes[self.input(position)].contents) is None:
            raise Blocked
        self.consulted.add(position)
        return contents

    def data(self, position: int) -> Array:
        """An input's entries as numbers, guarded if they are fed. It blocks if they are sizes."""
        if (contents := self.contents(position)).dtype != object:
            return contents
        require(all(each.kind == "entry" for dim in contents.flat for each in symbols(dim)))
        for dim in contents.flat:
            self._assume_zero(dim - hint(dim))
        return packed(mapped(hint, contents), self.dtype(position))

    def count(self, position: int, axis: int = 0) -> int:
        """The length of an axis that must be constant."""
        require((extent := self.shape(position)[axis]).is_constant)
        return extent.size

    def same(self, a: Extent, b: Extent) -> bool:
        """Whether the two are equally long. What holds only in the sample is assumed."""
        return a == b or (a.size == b.size and self._assume_zero(a.dim - b.dim))

    def ratio(self, a: Extent, b: Extent) -> Fraction:
        """`a` over `b`, which is assumed to be as in the sample."""
        require(a.size and b.size)
        ratio = Fraction(a.size, b.size)
        require(self._assume_zero(a.dim * ratio.denominator - b.dim * ratio.numerator))
        return ratio

    def assume(self, dim: Dim) -> None:
        """That `dim` is not negative."""
        require(is_readable(dim) and hint(dim) >= 0)
        self.assumed.update(nonnegative_if(dim))

    def bounds(self, dim: Dim) -> tuple[int, int]:
        """The least and the most that a remainder is near the sample, and is assumed to stay."""
        require(is_readable(dim) and degree(dim) <= 1 and not slope(dim))
        least, most = min(values := nearby(dim)), max(values)
        self.assume(dim - least)
        self.assume(most - dim)
        return least, most

    def axis(self, default: int | None = None) -> int:
        """The attribute `axis`, counted from the front of the first input."""
        return int(self.attr("axis", default)) % max(len(self.shape()), 1)

    def axes(self, position: int, rank: int | None = None) -> list[int] | None:
        """`axes`, as an input or an attribute; None if it is not given."""
        given = self.data(position).ravel() if self.has(position) else self.attr("axes")
        return None if given is None else [int(a) % (rank or len(self.shape())) for a in given]

    def product(self, extents: Sequence[Extent]) -> Extent:
        return reduce(Extent.__mul__, extents, ONE)

    def _assume_zero(self, dim: Dim) -> bool:
        if can := is_readable(dim) and hint(dim) == 0:
            self.assumed.update({dim, -dim} - {0})
        return can

    def _shape(self, value: ir.Value | None) -> Shape:
        if (tensor := self.sizes.get(value)) is None:
            raise Blocked
        return tensor.shape


def require(condition: object) -> None:
    if not condition:
        raise Blocked


@dataclass(frozen=True)
class Link:
    """Output rows [lo, hi) need rows [ratio * lo - before, ratio * hi + after) of an input's axis.

    The unchanged node, given the input's rows from `start` on, makes rows from `start / ratio` on,
    `floor(rows / ratio + growth)` of them. It pads at a cut as it does at the true edge, so the
    rows next to a cut are wrong; `before` and `after` keep those out of [lo, hi).
    """

    axis: int
    ratio: Fraction = Fraction(1)
    before: Fraction | int = 0
    after: Fraction | int = 0
    growth: Fraction = Fraction(0)
    rounds: bool = False
    """The input may have rows left over, as under a stride that does not divide its length."""
    overhangs: bool = False
    """An input a little shorter than the window still gives a row, as pooling in onnxruntime."""
    elastic: bool = False
    """The ratio is the sample's, and changes with the input sizes."""
    approximate: bool = False
    """The output's length is not the input's to decide. Guards keep what the piece needs within
    the halo, and `growth` is only an upper bound."""

    @property
    def is_window(self) -> bool:
        return bool(self.before or self.after or self.growth or self.rounds or self.approximate)


@dataclass(frozen=True)
class Piece:
    """A node's copy for one chunk, as it is being written."""

    build: SizedBuilder
    inputs: list[ir.Value | None]
    attributes: dict[str, ir.Attr]
    first_row: Callable[[], Index]
    """Where the output's piece starts within the whole."""
    rows: Callable[[Index], Index]
    """The length of the output's piece, given the whole's."""

    def input(self, position: int) -> ir.Value:
        value = self.inputs[position]
        assert value is not None
        return value


@dataclass(frozen=True)
class Strip:
    """Rows of a node's first input, from which to look up rows `first` to `stop` of its output.

    In a whole trip, `given_rows` and `made_rows` are both the strip's own length.
    """

    build: SizedBuilder
    value: ir.Value
    offset: Index
    """Where it starts within the whole input."""
    given: Extent
    given_rows: Index
    """The whole input's length, as it is known and as the model computes it."""
    made: Extent
    made_rows: Index
    """Likewise for the whole output."""
    first: Index
    stop: Index
    rows: Extent
    like: Tensor
    """The type and shape of what is looked up, which has that many `rows`."""


@dataclass(frozen=True)
class Split:
    """`links` has an entry for each input that is cut; the others are read whole.

    `patch` corrects operands that describe the whole, such as a Reshape's shape. Nodes with equal
    fingerprints share it, so it must capture no node or value.
    """

    links: dict[int, Link]
    patch: Callable[[Piece], None] | None = None
    guards: Guards = frozenset()
    """What the rule assumed."""
    settings: frozenset[int] = frozenset()
    """The inputs whose contents the rule read."""
    unpad: Callable[[Piece], None] | None = None
    """If the node pads this axis with zeros: the patch for an input that already has them."""
    lookup: Callable[[Strip], ir.Value] | None = None
    """Replaces the first input with one that has just the piece's rows, before `patch` sees it."""

    @property
    def has_one_ratio(self) -> bool:
        """Otherwise the inputs' halos would not line up."""
        return len({link.ratio for link in self.links.values()}) <= 1


Rule = Callable[[Op, int], Split]
"""How the node makes pieces along that axis of its output. It raises Blocked if it can't."""


def broadcast(op: Op, axis: int, *positions: int) -> dict[int, Link]:
    """Links for the inputs that numpy's broadcasting lines up with the output."""
    links = {}
    for position in filter(op.has, positions):
        shape = op.shape(position)
        own = axis - (len(op.out) - len(shape))
        if own >= 0 and is_cut(op, shape[own], op.out[axis]):
            links[position] = Link(own)
    return links


def is_cut(op: Op, own: Extent, result: Extent) -> bool:
    """Whether an operand's axis is as long as the result's. Otherwise it must broadcast."""
    if own.is_one:
        return result.is_one
    if op.same(own, result):
        return True
    require(op.same(own, ONE))
    return False
