"""Reverse-mode differentiation of an ONNX model, in standard operators."""

from lowtide.graph.onnx.trained import GRADIENT_SUFFIX
from lowtide.passes.gradient.folded import export_warnings
from lowtide.passes.gradient.joint import LEAST_OPSET, with_gradients

__all__ = ["GRADIENT_SUFFIX", "LEAST_OPSET", "export_warnings", "with_gradients"]
