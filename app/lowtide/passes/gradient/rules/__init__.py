"""The derivative of each operator, as the nodes that carry a gradient back through it.

In a rule, `s` is the `Step`: `s.x` is its first input, `s.y` its first output, and `s.g` the
gradient of that output. `coverage.py` lists the attributes, optional inputs and optional outputs
that each rule accounts for. A rule raises NoRule for a combination that it does not cover.
"""

from collections.abc import Mapping

from lowtide.passes.gradient.rules import (
    algebra,
    attention,
    indexing,
    losses,
    norms,
    pointwise,
    reductions,
    resize,
    windows,
)
from lowtide.passes.gradient.step import Rule

RULES: Mapping[str, Rule] = {
    **algebra.RULES,
    **attention.RULES,
    **indexing.RULES,
    **losses.RULES,
    **norms.RULES,
    **pointwise.RULES,
    **reductions.RULES,
    **resize.RULES,
    **windows.RULES,
}

FLAT = frozenset(
    """
    Ceil ConstantOfShape EyeLike Floor Hardmax RandomNormalLike RandomUniformLike Round Shape Sign
    Size
    """.split()  # noqa: SIM905
)
"""Operators whose derivative is zero wherever there is one."""
