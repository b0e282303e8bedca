"""Reverse-mode differentiation of an ONNX model, in standard operators.

Precondition: the output is one float, and each operator between it and a weight has a rule.
Postcondition: the model's own outputs are unchanged, and the gradients hold at every input size.
"""

from lowtide.graph.onnx.defaults import GRADIENT_SUFFIX
from lowtide.passes.gradient.joint import LEAST_OPSET, default_weights, with_gradients
from lowtide.passes.gradient.weights import export_warnings

__all__ = ["GRADIENT_SUFFIX", "LEAST_OPSET", "default_weights", "export_warnings", "with_gradients"]
