"""Mixed precision: fp16 wherever an operator and its values tolerate it.

Precondition: `plain_casts` has run, and the facts are those of the model that it left.
Postcondition: the same interface, and the same function up to rounding. Trained weights stay fp32.
"""

from lowtide.passes.precision.casting import in_half
from lowtide.passes.precision.choosing import half_nodes, plain_casts
from lowtide.passes.precision.ranges import misfits, with_magnitudes

__all__ = ["half_nodes", "in_half", "misfits", "plain_casts", "with_magnitudes"]
