"""Mixed precision: fp16 wherever an operator and its values tolerate it.

Precondition: `plain_casts` has run, and the shapes are those of the model that it left.
Postcondition: the same interface, and the same function up to rounding. Trained weights,
positions and angles stay fp32.
"""

from lowtide.passes.precision.casts import in_half
from lowtide.passes.precision.ranges import RangeProbe
from lowtide.passes.precision.selection import half_nodes, plain_casts

__all__ = ["RangeProbe", "half_nodes", "in_half", "plain_casts"]
