"""For each operator, how a piece of its output is made from pieces of its inputs."""

from collections.abc import Mapping
from dataclasses import replace

from lowtide.graph.onnx.contrib import contrib_rule
from lowtide.graph.onnx.operators import draws_numbers, is_standard
from lowtide.graph.onnx.symbolic.dims import Undecided
from lowtide.passes.chunk.rules import (
    algebra,
    attention,
    contrib,
    layout,
    pointwise,
    reductions,
    resize,
    windows,
)
from lowtide.passes.chunk.rules.op import Blocked, Op, Rule, Split
from lowtide.passes.chunk.rules.reductions import REDUCTION_RULES, Reduction

_MODULES = (algebra, attention, layout, pointwise, reductions, resize, windows)

AXIS_RULES: Mapping[str, Rule] = {
    op_type: rule for module in _MODULES for op_type, rule in module.RULES.items()
}


def split_along(op: Op, axis: int) -> Split | None:
    """None if the node is a border: it has no rule, or needs the whole of that axis."""
    rule = AXIS_RULES.get(op.node.op_type) if is_standard(op.node) else None
    if rule is None and contrib_rule(op.node.domain, op.node.op_type):
        rule = contrib.RULES.get(op.node.op_type)
    if rule is None or draws_numbers(op.node):
        return None
    try:
        return _with_assumptions(rule(op, axis), op)
    except (Blocked, Undecided):
        return None


def reductions_of(op: Op) -> list[Reduction]:
    """The ways to split the node along an axis that its output does not have."""
    rule = REDUCTION_RULES.get(op.node.op_type)
    try:
        found = list(rule(op)) if rule and is_standard(op.node) else []
    except (Blocked, Undecided):
        return []
    return [replace(each, split=_with_assumptions(each.split, op)) for each in found]


def _with_assumptions(split: Split, op: Op) -> Split:
    return replace(split, guards=frozenset(op.assumed), settings=frozenset(op.consulted))
