"""onnxruntime's own operators, by domain and name."""

from collections.abc import Mapping

from lowtide.graph.onnx.traits import Trait
from lowtide.passes.chunk.rules.op import Link, Op, Rule, Split, broadcast, require
from lowtide.passes.chunk.rules.pointwise import elementwise


def _by_rows(op: Op, axis: int) -> Split:
    require(axis < len(op.out) - 1)
    return Split({0: Link(axis)})


def _norm(op: Op, axis: int) -> Split:
    require(axis < op.axis(-1) and not op.gives(1))
    return Split(broadcast(op, axis, *op.positions))


def _skip_norm(op: Op, axis: int) -> Split:
    require(axis < len(op.out) - 1 and not op.gives(1) and not op.gives(2))
    return Split(broadcast(op, axis, 0, 1))


RULES: Mapping[tuple[str, str], Rule] = {
    **dict.fromkeys(Trait.BIASED_ACTIVATION.operators, elementwise),
    **dict.fromkeys(Trait.SKIP_NORM.operators, _skip_norm),
    ("", "SimplifiedLayerNormalization"): _norm,
    **dict.fromkeys(Trait.PACKED_MATMUL.operators, _by_rows),
}
