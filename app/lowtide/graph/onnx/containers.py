"""The tensors inside sequences and optional values, so that what is taken out of one has a shape.

Only the tensors are sized. A container itself has no shape, and plans leave it out.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx_ir as ir

from lowtide.graph.onnx.tensor_info import TensorInfo

Items = tuple[TensorInfo, ...]
"""A sequence's tensors."""

Held = Items | TensorInfo
"""An optional value is known by what it holds."""

_Attributes = Mapping[str, ir.Attr]
_MOST_ITEMS = 1 << 16


def stacked_items(stack: TensorInfo) -> Items | None:
    """Of a sequence that is given as one array."""
    if not stack.rank or stack.shape[0] > _MOST_ITEMS:
        return None
    return (TensorInfo(stack.dtype, stack.shape[1:]),) * stack.shape[0]


def infer_container(
    op_type: str, attributes: _Attributes, inputs: Sequence[Held | None]
) -> Held | None:
    """`inputs` are those that the node has, and None stands for one that is unknown."""
    if None in inputs:
        return None
    try:
        return RULES[op_type](attributes, *inputs)
    except (LookupError, TypeError, AttributeError, ArithmeticError):  # The node is malformed.
        return None


def _setting(attributes: _Attributes, name: str, default: int) -> int:
    return attributes[name].as_int() if name in attributes else default


def _resized(info: TensorInfo, axis: int, *sizes: int, replaced: int = 1) -> TensorInfo:
    shape = list(info.shape)
    axis = range(info.rank + 1 - replaced)[axis]
    shape[axis : axis + replaced] = sizes
    return TensorInfo(info.dtype, tuple(shape))


def _construct(_: _Attributes, *items: TensorInfo) -> Items:
    return tuple(TensorInfo(item.dtype, item.shape) for item in items)


def _append(attributes: _Attributes, items: Items, item: TensorInfo) -> Items:
    return (*items, *_construct(attributes, item))


def _split(
    attributes: _Attributes, whole: TensorInfo, split: TensorInfo | None = None
) -> Items | None:
    axis = _setting(attributes, "axis", 0)
    if (length := whole.shape[axis]) > _MOST_ITEMS:
        return None
    if split is None:
        kept = [1] if _setting(attributes, "keepdims", 1) else []
        return (_resized(whole, axis, *kept),) * length
    if split.data is None or split.data.min(initial=1) < (0 if split.rank else 1):
        return None
    sizes: Any = split.data.tolist()
    if not split.rank:
        sizes = [min(sizes, length - start) for start in range(0, length, sizes)]
    return tuple(_resized(whole, axis, int(size)) for size in sizes)


def _at(_: _Attributes, items: Items, position: TensorInfo) -> TensorInfo | None:
    if len({item.form for item in items}) == 1:
        return items[0]
    return None if position.data is None or position.elements != 1 else items[position.data.item()]


def _concat(attributes: _Attributes, items: Items) -> TensorInfo:
    axis = attributes["axis"].as_int()
    if _setting(attributes, "new_axis", 0):
        return _resized(items[0], axis, len(items), replaced=0)
    return _resized(items[0], axis, sum(item.shape[axis] for item in items))


RULES: Mapping[str, Callable[..., Held | None]] = {
    "ConcatFromSequence": _concat,
    "Optional": lambda _, held: held,
    "OptionalGetElement": lambda _, held: held,
    "SequenceAt": _at,
    "SequenceConstruct": _construct,
    "SequenceEmpty": lambda _: (),
    "SequenceInsert": _append,
    "SplitToSequence": _split,
}
"""An insertion at a position does not fit its rule, and stays unknown."""
