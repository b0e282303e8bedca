"""Mixed precision: fp16 wherever an operator and its values tolerate it."""

from lowtide.passes.precision.casting import in_half
from lowtide.passes.precision.choosing import half_nodes, plain_casts
from lowtide.passes.precision.ranges import misfits, with_magnitudes

__all__ = ["half_nodes", "in_half", "misfits", "plain_casts", "with_magnitudes"]
