"""What a rule sees: one node with its sizes. A rule gives up by raising Blocked."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import onnx_ir as ir

from lowtide.graph.onnx.facts import Array
from lowtide.passes.chunk.sizes import Extent, Shape, Sizes, Tensor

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

    def data(self, position: int) -> Array:
        tensor = self.sizes.get(self.node.inputs[position])
        if tensor is None or tensor.data is None:
            raise Blocked
        return tensor.data

    def axis(self, default: int | None = None) -> int:
        """The attribute `axis`, counted from the front of the first input."""
        return int(self.attr("axis", default)) % max(len(self.shape()), 1)

    def axes(self, position: int, rank: int | None = None) -> list[int] | None:
        """`axes`, as an input or an attribute; None if it is not given."""
        given = self.data(position).ravel() if self.has(position) else self.attr("axes")
        return None if given is None else [int(a) % (rank or len(self.shape())) for a in given]

    def product(self, extents: Sequence[Extent]) -> Extent:
        return reduce(Extent.__mul__, extents, self.sizes.extent(1))

    def _shape(self, value: ir.Value | None) -> Shape:
        if (tensor := self.sizes.get(value)) is None:
            raise Blocked
        return tensor.shape


def require(condition: object) -> None:
    if not condition:
        raise Blocked
