"""For each operator, how a piece of its output is made from pieces of its inputs."""

from lowtide.graph.onnx.operators import draws_numbers, is_standard
from lowtide.passes.chunk.rules import algebra, attention, layout, pointwise, reductions, windows
from lowtide.passes.chunk.rules.contrib import RULES as CONTRIB_RULES
from lowtide.passes.chunk.rules.folds import FOLD_RULES, Fold
from lowtide.passes.chunk.rules.split import Blocked, Op, Split

AXIS_RULES = (
    pointwise.RULES
    | reductions.RULES
    | layout.RULES
    | algebra.RULES
    | windows.RULES
    | attention.RULES
)


def split_along(op: Op, axis: int) -> Split | None:
    """None if the node is a border: it has no rule, or needs the whole of that axis."""
    rule = AXIS_RULES.get(op.node.op_type) if is_standard(op.node) else None
    rule = rule or CONTRIB_RULES.get((op.node.domain, op.node.op_type))
    if rule is None or draws_numbers(op.node):
        return None
    try:
        return rule(op, axis)
    except Blocked:
        return None


def folds_of(op: Op) -> list[Fold]:
    """The ways to split the node along an axis that its output does not have."""
    rule = FOLD_RULES.get(op.node.op_type)
    try:
        return list(rule(op)) if rule and is_standard(op.node) else []
    except Blocked:
        return []
