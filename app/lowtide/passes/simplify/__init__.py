"""The pass `simplify`: the same function from fewer nodes and weights.

onnx-ir's passes don't serve here. They merge Bernoulli nodes and calls of random functions, drop
dead random nodes, leave bodies alone, and read every weight whole to find duplicates.
"""

from lowtide.passes.simplify.constants import without_duplicate_weights
from lowtide.passes.simplify.sweep import Simplified, simplify

__all__ = ["Simplified", "simplify", "without_duplicate_weights"]
