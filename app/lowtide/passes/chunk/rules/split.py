"""The language of axis rules: how the inputs of a node follow one axis of its output."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

import onnx_ir as ir

from lowtide.graph.onnx.symbolic import Guards
from lowtide.passes.chunk.builder import Index, SizedBuilder
from lowtide.passes.chunk.rules.op import Op, require
from lowtide.passes.chunk.sizes import ONE, Extent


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
