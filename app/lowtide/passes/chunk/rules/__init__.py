"""For each operator, how a piece of its output is made from pieces of its inputs."""

from collections.abc import Mapping

from lowtide.graph.onnx.operators import draws_numbers, is_standard
from lowtide.passes.chunk.rules import (
    algebra,
    attention,
    contrib,
    layout,
    pointwise,
    reductions,
    resizing,
    windows,
)
from lowtide.passes.chunk.rules.op import Blocked, Op
from lowtide.passes.chunk.rules.partials import REDUCTION_RULES, Reduction
from lowtide.passes.chunk.rules.split import Rule, Split

_MODULES = (algebra, attention, layout, pointwise, reductions, resizing, windows)

AXIS_RULES: Mapping[str, Rule] = {
    op_type: rule for module in _MODULES for op_type, rule in module.RULES.items()
}


def split_along(op: Op, axis: int) -> Split | None:
    """None if the node is a border: it has no rule, or needs the whole of that axis."""
    rule = AXIS_RULES.get(op.node.op_type) if is_standard(op.node) else None
    rule = rule or contrib.RULES.get((op.node.domain, op.node.op_type))
    if rule is None or draws_numbers(op.node):
        return None
    try:
        return rule(op, axis)
    except Blocked:
        return None


def reductions_of(op: Op) -> list[Reduction]:
    """The ways to split the node along an axis that its output does not have."""
    rule = REDUCTION_RULES.get(op.node.op_type)
    try:
        return list(rule(op)) if rule and is_standard(op.node) else []
    except Blocked:
        return []
