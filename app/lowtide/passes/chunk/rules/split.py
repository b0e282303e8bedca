"""The language of axis rules: how the inputs of a node follow one axis of its output."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from typing import Any, Protocol

import onnx_ir as ir

from lowtide.graph.onnx.facts import Array
from lowtide.passes.chunk.builder import Builder, Index
from lowtide.passes.chunk.sizes import Extent, Shape, Sizes, Tensor

_MOST_AXES = 16
_SIZED_BY_FLOATS = ("Resize", "Upsample")


class Blocked(Exception):
    """The node can't be split along that axis, or too little is known to say."""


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

    @property
    def is_window(self) -> bool:
        return bool(self.before or self.after or self.growth or self.rounds)


class Piece(Protocol):
    """A node's copy for one chunk, as it is being written."""

    @property
    def build(self) -> Builder: ...
    @property
    def inputs(self) -> list[ir.Value | None]: ...
    @property
    def attributes(self) -> dict[str, ir.Attr]: ...

    def input(self, position: int) -> ir.Value: ...

    def first_row(self) -> Index:
        """Of the output's piece, within the whole."""

    def rows(self, whole: Index) -> Index:
        """The length of the output's piece, given the whole's."""


@dataclass(frozen=True)
class Split:
    """`links` has an entry for each input that is cut; the others are read whole.

    `patch` corrects operands that speak of the whole, such as a Reshape's shape. It serves every
    like node, so it holds on to no node or value.
    """

    links: dict[int, Link]
    patch: Callable[[Piece], None] | None = None

    @property
    def has_one_ratio(self) -> bool:
        """Otherwise the inputs' halos would not line up."""
        return len({link.ratio for link in self.links.values()}) <= 1


@dataclass(frozen=True)
class Op:
    """A node with its sizes. Asking for what is not known raises Blocked."""

    node: ir.Node
    sizes: Sizes
    opset: int

    @property
    def out(self) -> Shape:
        return self._shape(self.node.outputs[0])

    @property
    def positions(self) -> list[int]:
        return [position for position, value in enumerate(self.node.inputs) if value is not None]

    @property
    def settings(self) -> Hashable:
        """The contents of the inputs that a rule may go by. All other contents are weights."""

        def is_setting(data: Array) -> bool:
            may_size = data.dtype.kind in "ib" or self.node.op_type in _SIZED_BY_FLOATS
            return data.dtype == "int64" or (may_size and data.size <= _MOST_AXES)

        def contents(tensor: Tensor) -> Hashable:
            known = tensor.probed if tensor.data is None else (tensor.data,)
            return tuple(data.tobytes() for data in known if is_setting(data))

        return tuple(
            tensor and contents(tensor) for tensor in map(self.sizes.get, self.node.inputs)
        )

    def has(self, position: int) -> bool:
        return position in self.positions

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

    def data(self, position: int) -> Array:
        tensor = self.sizes.get(self.node.inputs[position])
        if tensor is None or tensor.data is None:
            raise Blocked
        return tensor.data

    def axis(self, default: int | None = None, name: str = "axis") -> int:
        """An attribute that names an axis of the first input."""
        return int(self.attr(name, default)) % max(len(self.shape()), 1)

    def axes(self, position: int, rank: int | None = None) -> list[int] | None:
        """`axes`, as an input or an attribute; None if it is not given."""
        given = self.data(position).ravel() if self.has(position) else self.attr("axes")
        return None if given is None else [int(a) % (rank or len(self.shape())) for a in given]

    def product(self, extents: Sequence[Extent]) -> Extent:
        return reduce(Extent.__mul__, extents, self.sizes.extent(1))

    def broadcast(self, axis: int, *positions: int, rank: int | None = None) -> dict[int, Link]:
        """Links for the inputs that numpy's broadcasting lines up with the output."""
        links = {}
        for position in filter(self.has, positions):
            shape = self.shape(position)
            own = axis - ((rank or len(self.out)) - len(shape))
            if own >= 0 and shape[own] == self.out[axis]:
                links[position] = Link(own)
            elif own >= 0 and not shape[own].is_one:
                raise Blocked
        return links

    def _shape(self, value: ir.Value | None) -> Shape:
        if (tensor := self.sizes.get(value)) is None:
            raise Blocked
        return tensor.shape


def require(condition: object) -> None:
    if not condition:
        raise Blocked


Rule = Callable[[Op, int], Split]


class RuleTable(dict[str, Rule]):
    def rule(self, *op_types: str) -> Callable[[Rule], Rule]:
        def enter(function: Rule) -> Rule:
            self.update(dict.fromkeys(op_types, function))
            return function

        return enter
