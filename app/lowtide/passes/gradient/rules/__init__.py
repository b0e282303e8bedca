"""The derivative of each operator, as the nodes that carry a gradient back through it.

In a rule, `s` is the `Step`: `s.x` is its first input, `s.y` its first output, and `s.g` the
gradient of that output. A rule raises NoRule for a form of its operator that it does not cover.
"""

from collections.abc import Mapping

from lowtide.passes.gradient.rules import (
    algebra,
    attention,
    indexing,
    layout,
    losses,
    norms,
    pointwise,
    reductions,
    windows,
)
from lowtide.passes.gradient.step import Rule

_MODULES = (algebra, attention, indexing, layout, losses, norms, pointwise, reductions, windows)

RULES: Mapping[str, Rule] = {
    op_type: rule for module in _MODULES for op_type, rule in module.RULES.items()
}

FLAT = frozenset(
    """
    Ceil ConstantOfShape EyeLike Floor Hardmax RandomNormalLike RandomUniformLike Round Sign
    """.split()  # noqa: SIM905
)
"""Operators with float results whose derivative is zero wherever there is one."""

SETTINGS: Mapping[str, tuple[int, ...]] = {
    "Attention": (3,),
    "BatchNormalization": (3, 4),
    "Clip": (1, 2),
    "Dropout": (1,),
    "NegativeLogLikelihoodLoss": (2,),
    "Pad": (2,),
    "Pow": (1,),
    "Resize": (1, 2),
    "RotaryEmbedding": (1, 2),
    "SoftmaxCrossEntropyLoss": (2,),
}
"""The inputs at which an initializer is a statistic or a setting, and no weight to train."""
