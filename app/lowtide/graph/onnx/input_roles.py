"""What each input means to its model, judged by the operators that its contents reach."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.decoders import Decoder, find_decoder
from lowtide.graph.onnx.shapes import infer_shapes
from lowtide.graph.onnx.structure import name_of, real_inputs
from lowtide.graph.onnx.tensor_info import ShapeEnv, TensorInfo
from lowtide.graph.onnx.traits import MICROSOFT, Trait


class Kind(IntEnum):
    """Where an input has several uses, the greatest decides."""

    DATA = 0
    POSITIVE = 1
    SETTING = 2
    """A few numbers that steer the model: a scale, a step, a flag."""
    MASK = 3
    LENGTH = 4
    INDEX = 5
    CONTEXT = 6
    """A decoder's mask, over its past and its new tokens."""
    POSITION = 7
    """Where a decoder's new tokens stand: after its past."""
    SIZE = 8
    """Follows from the other inputs' shapes, as the length of an attention's cache does."""


@dataclass(frozen=True)
class Role:
    kind: Kind
    limit: int | None = None
    """The size of the indexed table, of the axis that a length or position is on, or the size."""


_Rule = Callable[[ir.Node, int, ShapeEnv], Role | None]
_MOST_SETTINGS = 4
_LENGTH_WORDS = {"len", "lens", "length", "lengths"}
_CARRY_FIRST_INPUT = {
    *Trait.VIEW.op_types,
    *Trait.GATHER.op_types,
    *("Cast", "CastLike", "Expand", "Pad", "Slice", "Split", "Tile", "Transpose"),
}
_CARRY_ANY_INPUT = {"Concat", "Max", "Min", "Where"}


def input_roles(model: ir.Model, sizes: Mapping[str, TensorInfo]) -> dict[str, Role]:
    env = infer_shapes(model, sizes)
    longest = max((max(info.shape[1:], default=1) for info in sizes.values()), default=1)
    roles = {}
    for value in real_inputs(model):
        if (name := name_of(value)) not in sizes:
            continue
        uses = [*_uses(value, model, env), _apparent(name, sizes[name], longest)]
        kind = max(use.kind for use in uses)
        limits = [use.limit for use in uses if use.kind == kind and use.limit is not None]
        roles[name] = Role(kind, min(limits, default=None))
    decoder = find_decoder(model)
    return roles | _decoding(decoder, sizes, roles) if decoder else roles


def _decoding(
    decoder: Decoder, sizes: Mapping[str, TensorInfo], roles: Mapping[str, Role]
) -> dict[str, Role]:
    cache, axis = next(iter(decoder.caches.items()))
    if not {cache, decoder.tokens, *decoder.masks, *decoder.positions} <= sizes.keys():
        return {}
    total = sizes[cache].shape[axis] + sizes[decoder.tokens].shape[1]
    return dict.fromkeys(decoder.masks, Role(Kind.CONTEXT)) | {
        name: Role(Kind.POSITION, min(total, roles[name].limit or total))
        for name in decoder.positions
    }


def _apparent(name: str, info: TensorInfo, longest: int) -> Role:
    """Masks and lengths often pass through arithmetic that hides them, but they are named so."""
    words = set(name.lower().replace(".", "_").split("_"))
    if info.dtype.is_integer() and info.rank <= 1 and words & _LENGTH_WORDS:
        return Role(Kind.LENGTH, longest)
    if info.rank <= 1 and info.elements <= _MOST_SETTINGS:
        return Role(Kind.SETTING)
    if info.dtype == ir.DataType.BOOL or "mask" in name.lower():
        return Role(Kind.MASK)
    return Role(Kind.DATA)


def _uses(start: ir.Value, model: ir.Model, env: ShapeEnv) -> Iterator[Role]:
    """Follows the contents wherever they are only moved, or shifted by a known amount."""
    counts = start.dtype is not None and start.dtype.is_integer()
    shifts, pending = {start: 0}, [start]
    while pending:
        value = pending.pop()
        for node, at in value.uses():
            rule = (_CONTRIB_RULES if node.domain == MICROSOFT else _RULES).get(node.op_type)
            role = rule(node, at, env) if rule else None
            if role and (counts or role.kind not in (Kind.LENGTH, Kind.MASK)):
                yield Role(role.kind, role.limit and max(1, role.limit - shifts[value]))
            for onward, shift in _onward(node, at, model, env):
                if onward not in shifts:
                    shifts[onward] = shifts[value] + shift
                    pending.append(onward)


def _onward(node: ir.Node, at: int, model: ir.Model, env: ShapeEnv) -> list[tuple[ir.Value, int]]:
    if function := model.functions.get(node.op_identifier()):
        return [(value, 0) for value in function.inputs[at : at + 1]]
    if node.op_type in ("Loop", "Scan") and (body := node.attributes.get("body")):
        return [(value, 0) for value in body.as_graph().inputs[at : at + 1]]
    if node.op_type == "Add":
        other = _operand(node, 1 - at, env)
        if other and other.data is not None and other.dtype.is_integer():
            return [(value, int(other.data.max(initial=0))) for value in node.outputs]
    if (node.op_type, at) != ("Where", 0) and (
        node.op_type in _CARRY_ANY_INPUT or (at == 0 and node.op_type in _CARRY_FIRST_INPUT)
    ):
        return [(value, 0) for value in node.outputs]
    return []


def _operand(node: ir.Node, at: int, env: ShapeEnv) -> TensorInfo | None:
    value = node.inputs[at] if 0 <= at < len(node.inputs) else None
    return None if value is None else env.get(value)


def _extent(node: ir.Node, at: int, axis: int, env: ShapeEnv) -> int | None:
    info = _operand(node, at, env)
    return info.shape[axis] if info and -info.rank <= axis < info.rank else None


def _integer(node: ir.Node, name: str, default: int) -> int:
    attribute = node.attributes.get(name)
    return attribute.value if attribute and isinstance(attribute.value, int) else default


def _indexes_axis(node: ir.Node, at: int, env: ShapeEnv) -> Role | None:
    limit = _extent(node, 0, _integer(node, "axis", _integer(node, "gather_axis", 0)), env)
    return Role(Kind.INDEX, limit) if at == 1 else None


def _indexes_leading_axes(node: ir.Node, at: int, env: ShapeEnv) -> Role | None:
    first = _integer(node, "batch_dims", 0)
    axes = range(first, first + (_extent(node, 1, -1, env) or 1))
    extents = filter(None, (_extent(node, 0, axis, env) for axis in axes))
    return Role(Kind.INDEX, min(extents, default=None)) if at == 1 else None


def _indexes_tables(tables: Mapping[int, int]) -> _Rule:
    return lambda node, at, env: (
        Role(Kind.INDEX, _extent(node, tables[at], 0, env)) if at in tables else None
    )


def _one_hot(node: ir.Node, at: int, env: ShapeEnv) -> Role | None:
    depth = _operand(node, 1, env)
    known = depth and depth.data is not None and int(depth.data.max(initial=1))
    return Role(Kind.INDEX, known or None) if at == 0 else None


def _compared(node: ir.Node, at: int, env: ShapeEnv) -> Role | None:
    """A length is what a graph compares with 0, 1, 2, ... to make its own mask."""
    other = _operand(node, 1 - at, env)
    if other is None or other.elements == 0:
        return None
    size = max(other.shape, default=1)
    if other.data is not None and size > 1:
        ramp = np.array_equal(np.unique(other.data), np.arange(size))
    else:
        ramp = _comes_from_range(node.inputs[1 - at])
    return Role(Kind.LENGTH, size) if ramp else None


def _comes_from_range(value: ir.Value | None) -> bool:
    while value and (node := value.producer()):
        if node.op_type not in _CARRY_FIRST_INPUT:
            return node.op_type == "Range"
        value = next(iter(node.inputs), None)
    return False


def _counts_steps(position: int, axis_attribute: str) -> _Rule:
    def rule(node: ir.Node, at: int, env: ShapeEnv) -> Role | None:
        steps = _extent(node, 0, _integer(node, axis_attribute, 0), env)
        return Role(Kind.LENGTH, steps) if at == position else None

    return rule


def _cast(node: ir.Node, _at: int, _env: ShapeEnv) -> Role | None:
    return Role(Kind.MASK) if _integer(node, "to", 0) == ir.DataType.BOOL else None


def _positive(position: int) -> _Rule:
    return lambda _node, at, _env: Role(Kind.POSITIVE) if at == position else None


_RULES: Mapping[str, _Rule] = {
    **dict.fromkeys(("Gather", "GatherElements", "Scatter", "ScatterElements"), _indexes_axis),
    **dict.fromkeys(("GatherND", "ScatterND"), _indexes_leading_axes),
    **dict.fromkeys(("Greater", "GreaterOrEqual", "Less", "LessOrEqual"), _compared),
    **dict.fromkeys(("GRU", "LSTM", "RNN"), _counts_steps(4, "layout")),
    **dict.fromkeys(("Log", "Pow", "Reciprocal", "Sqrt"), _positive(0)),
    **dict.fromkeys(("Div", "Mod"), _positive(1)),
    "Cast": _cast,
    "OneHot": _one_hot,
    "ReverseSequence": _counts_steps(1, "time_axis"),
    "RotaryEmbedding": _indexes_tables({3: 1}),
}


def _embedded(node: ir.Node, at: int, env: ShapeEnv) -> Role | None:
    return Role(Kind.MASK) if at == 7 else _indexes_tables({0: 2, 1: 4, 8: 3})(node, at, env)


def _masks_keys(position: int, keys: int = 0) -> _Rule:
    """A mask of one axis has the length of each example. `keys` is the input that has those."""

    def rule(node: ir.Node, at: int, env: ShapeEnv) -> Role | None:
        if at != position or (mask := _operand(node, at, env)) is None:
            return None
        return Role(Kind.MASK) if mask.rank > 1 else Role(Kind.LENGTH, _extent(node, keys, -2, env))

    return rule


def _rotated(node: ir.Node, at: int, env: ShapeEnv) -> Role | None:
    """A single position is that of the first token, and the others must follow it in the table."""
    if at != 1 or (positions := _operand(node, at, env)) is None:
        return None
    rows, tokens = _extent(node, 2, 0, env), _extent(node, 0, -2, env) or 1
    return Role(Kind.INDEX, rows if positions.rank > 1 else rows and rows - tokens + 1)


def _counts_keys(node: ir.Node, at: int, env: ShapeEnv) -> Role | None:
    """A GroupQueryAttention is told each example's last key, and the number of keys."""
    if at not in (5, 6):
        return _indexes_tables({9: 7})(node, at, env)
    cached, new = _extent(node, 3, 2, env) or 0, _extent(node, 0, 1, env) or 1
    declared = [v.shape[2] for v in node.outputs[1:2] if v.shape is not None and len(v.shape) == 4]
    total = cached if declared == [cached] else cached + new  # A cache of fixed size is filled.
    return Role(Kind.SIZE, total - (at == 5))


_CONTRIB_RULES: Mapping[str, _Rule] = {
    "Attention": _masks_keys(3),
    "EmbedLayerNormalization": _embedded,
    "GatherBlockQuantized": _indexes_axis,
    "GroupQueryAttention": _counts_keys,
    "MultiHeadAttention": _masks_keys(4, keys=1),
    "QAttention": _masks_keys(5),
    "RotaryEmbedding": _rotated,
}
