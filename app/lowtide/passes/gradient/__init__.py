"""Reverse-mode differentiation of an ONNX model, in standard operators."""

from lowtide.passes.gradient.joint import GRADIENT_SUFFIX, with_gradients

__all__ = ["GRADIENT_SUFFIX", "with_gradients"]
