"""The derivative of each operator, as the nodes that carry a gradient back through it."""

from collections.abc import Mapping

from lowtide.passes.gradient.rules import (
    algebra,
    indexing,
    layout,
    losses,
    norms,
    pointwise,
    reductions,
    windows,
)
from lowtide.passes.gradient.step import Rule

RULES: Mapping[str, Rule] = {
    op_type: rule
    for module in (algebra, indexing, layout, losses, norms, pointwise, reductions, windows)
    for op_type, rule in module.RULES.items()
}

FLAT = frozenset(
    """
    Ceil ConstantOfShape EyeLike Floor Hardmax RandomNormalLike RandomUniformLike Round Sign
    """.split()  # noqa: SIM905
)
"""Operators with float results whose derivative is zero wherever there is one."""

SETTINGS: Mapping[str, tuple[int, ...]] = {
    "BatchNormalization": (3, 4),
    "Clip": (1, 2),
    "Dropout": (1,),
    "NegativeLogLikelihoodLoss": (2,),
    "Pad": (2,),
    "Pow": (1,),
    "Resize": (1, 2),
    "SoftmaxCrossEntropyLoss": (2,),
}
"""The inputs at which an initializer is a statistic or a setting, and no weight to train."""
