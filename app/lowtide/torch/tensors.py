"""Sizes of the tensors that tracing leaves on a graph's nodes."""

from typing import Any

from torch import SymInt, Tensor, fx
from torch.fx.experimental.symbolic_shapes import optimization_hint
from torch.utils._pytree import tree_leaves

# For a size that depends on data. Any guess gives a valid schedule.
_UNKNOWN_SIZE = 1024


def traced(node: fx.Node) -> Any:
    """What the node gave when it was traced: tensors without data, or symbolic numbers."""
    return node.meta.get("val")


def tensors_in(value: object) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]


def concrete(size: int | SymInt) -> int:
    """A dynamic size as it was in the traced call. Asking adds no guard."""
    return optimization_hint(size, fallback=_UNKNOWN_SIZE)


def size_bytes(value: object) -> int:
    return sum(concrete(tensor.numel()) * tensor.element_size() for tensor in tensors_in(value))
