"""The one verifier. It holds any way of running a model to a reference's answers."""

from lowtide.pipeline.onnx.verify.cases import Case
from lowtide.pipeline.onnx.verify.runners import (
    Runner,
    in_executor,
    in_onnxruntime,
    in_session,
    in_stages,
)
from lowtide.pipeline.onnx.verify.verifier import Rejected, Verifier

__all__ = [
    "Case",
    "Rejected",
    "Runner",
    "Verifier",
    "in_executor",
    "in_onnxruntime",
    "in_session",
    "in_stages",
]
