"""What a kernel is given: its node, its operands and the scratch space that all kernels share."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir
from numpy.lib.array_utils import normalize_axis_index

from lowtide.graph.rule_table import RuleTable
from lowtide.runtime.devices import address, holds

Array: TypeAlias = Any
"""A numpy or CuPy array."""

CACHE_LINE_BYTES = 64
_CPU_BYTES = 4 << 20
_GPU_BYTES = 64 << 20
_PADDING_BYTES = 32 * CACHE_LINE_BYTES
"""Left aside for rounding each of a tile's arrays up to a cache line."""


class Unsupported(Exception):
    """The kernel doesn't cover this form of its operator, so the fallback must run it.

    Raise it before writing to any output.
    """


class NeedsHost(Exception):
    """A GPU can't run this form of the operator, so the same kernel must run on numpy.

    Raise it before writing to any output.
    """


def scratch_bytes(xp: Any) -> int:
    """The size of the scratch space. It is fixed, since tile sizes decide how results round."""
    return _CPU_BYTES if xp is np else _GPU_BYTES


@dataclass(slots=True)
class Scratch:
    """A stack allocator. `take` raises `top`, and setting it back frees all taken since."""

    size_bytes: int = _CPU_BYTES
    block: Any = None
    """The bytes themselves. Outside an arena there are none, and only the count is kept."""
    top: int = 0
    peak_bytes: int = 0
    """The highest top since `clear`. Above `size_bytes`, something did not fit."""

    @property
    def free_bytes(self) -> int:
        return max(0, self.size_bytes - self.top - _PADDING_BYTES)

    def take(self, shape: Sequence[int], dtype: np.dtype[Any]) -> Any:
        """A dense array with any contents, or None if it can't lie here."""
        start = -(-self.top // CACHE_LINE_BYTES) * CACHE_LINE_BYTES
        self.top = end = start + math.prod(shape) * dtype.itemsize
        self.peak_bytes = max(self.peak_bytes, end)
        if self.block is None or not start < end <= self.size_bytes or dtype.kind in "OUST":
            return None
        return self.block[start:end].view(dtype).reshape(shape)

    def clear(self) -> None:
        self.top = self.peak_bytes = 0


@dataclass(slots=True)
class Call:
    """One node, with its operands. It is made once, and given new operands for each run.

    A planned output of an elementwise node may lie exactly over one of its inputs.
    """

    xp: Any
    """numpy or cupy."""
    node: ir.Node
    opset: int
    """The version of the node's own domain."""
    inputs: Sequence[Array | None] = ()
    outputs: Sequence[Array | None] = ()
    """The planned places in the arena, of any shape and type. Take one with `out`."""
    space: Scratch = field(default_factory=Scratch)
    rng: np.random.Generator | None = None
    memo: dict[Any, Any] = field(default_factory=dict)
    """Kept from one run of this node to the next, such as a random stream."""
    _attributes: dict[str, Any] | None = None

    def attr(self, name: str, default: Any = None) -> Any:
        """An attribute as plain Python: a number, a string, a tuple, or a numpy array."""
        if self._attributes is None:
            self._attributes = {key: _plain(attr) for key, attr in self.node.attributes.items()}
        return self._attributes.get(name, default)

    def operand(self, index: int) -> Array:
        """An input that the operator requires."""
        return self.inputs[index]

    def optional(self, index: int) -> Array | None:
        """An input that may be left out."""
        return self.inputs[index] if index < len(self.inputs) else None

    def integers(self, index: int, attribute: str = "") -> list[int] | None:
        """Numbers that are an input or, at earlier opsets, an attribute."""
        if (given := self.optional(index)) is not None:
            return list(given.reshape(-1).tolist())
        listed = self.attr(attribute)
        return None if listed is None else list(listed)

    def axis(self, default: int) -> int:
        """The attribute `axis`, counted from the front of the first input."""
        return normalize_axis_index(self.attr("axis", default), self.operand(0).ndim)

    def wants(self, index: int) -> bool:
        """Whether the node has this optional output."""
        outputs = self.node.outputs
        return index < len(outputs) and outputs[index].name != ""

    def out(self, index: int, shape: Sequence[int], dtype: Any) -> Array:
        """Where to write a result, dense and in C order: its planned place, if it fits there."""
        if self.xp is not np and not holds(self.xp, np.dtype(dtype)):
            raise NeedsHost
        place = self.outputs[index] if index < len(self.outputs) else None
        if place is not None:
            if place.shape == shape and place.dtype == dtype:
                return place
            if (view := viewed_as(place, shape, dtype)) is not None:
                return view
        return self.xp.empty(shape, dtype)

    def scratch(self, shape: Sequence[int], dtype: Any) -> Array:
        """A working array. It lasts to the end of the kernel, or of the tile that took it."""
        array = self.space.take(shape, np.dtype(dtype))
        return self.xp.empty(shape, dtype) if array is None else array

    def spare(self, like: Array) -> Array:
        return self.scratch(like.shape, like.dtype)

    def stand_in(self, target: Array, dtype: Any = None) -> Array:
        """Where to compute a tile in its working type, or in `dtype`: in its place if it can be.

        Assign it to the target afterwards, which costs nothing if they are one.
        """
        kind = working_type(target.dtype) if dtype is None else dtype
        return target if target.dtype == kind else self.scratch(target.shape, kind)

    def staged(self, array: Array, dtype: Any = None) -> Array:
        """The array in its working type, or in `dtype`: itself, or a copy in the scratch space."""
        copy = self.stand_in(array, dtype)
        if copy is not array:
            copy[...] = array
        return copy

    def statistic(self, name: str, x: Array, axes: Sequence[int]) -> Array:
        """A reduction such as `sum` or `max` in the scratch space, with its axes kept."""
        kept = [1 if axis in axes else length for axis, length in enumerate(x.shape)]
        return getattr(x, name)(axis=tuple(axes), keepdims=True, out=self.scratch(kept, x.dtype))


Kernel: TypeAlias = Callable[[Call], Array | Sequence[Array]]
"""Returns one array, or a tuple or list. A result that is not in its place is copied there."""

KERNELS = RuleTable[Kernel]()


def working_type(dtype: Any) -> np.dtype[Any]:
    """Floats of under 32 bits are computed in float32, and rounded once."""
    kind: np.dtype[Any] = np.dtype(dtype)
    return np.dtype(np.float32) if kind.itemsize < 4 and "float" in kind.name else kind


def widened(array: Array) -> Array:
    return array.astype(working_type(array.dtype), copy=False)


def viewed_as(place: Array, shape: Sequence[int], dtype: Any) -> Array | None:
    """The first bytes of a dense array as another, or None if they can't hold it."""
    kind = np.dtype(dtype)
    size_bytes = math.prod(shape) * kind.itemsize
    if not 0 < size_bytes <= place.nbytes or kind.kind in "OUST":
        return None
    if not isinstance(place, np.ndarray) and address(place) % kind.itemsize:
        return None  # A plan may have any alignment, and a GPU faults on a misaligned element.
    return place.reshape(-1).view(np.uint8)[:size_bytes].view(kind).reshape(shape)


def _plain(attribute: ir.Attr) -> Any:
    value = attribute.value
    if attribute.type == ir.AttributeType.TENSOR:
        return value.numpy()
    return tuple(value) if isinstance(value, list) else value
