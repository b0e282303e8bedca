"""The stages for an ONNX model."""

from lowtide.pipeline.onnx.stages import lower_model, optimize_model

__all__ = ["lower_model", "optimize_model"]
