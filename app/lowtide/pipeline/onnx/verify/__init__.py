"""The one verifier. It holds any way of running a model to a reference's answers."""

from lowtide.pipeline.onnx.verify.cases import Case
from lowtide.pipeline.onnx.verify.runners import (
    Meter,
    Runner,
    in_executor,
    in_onnxruntime,
    in_stages,
)
from lowtide.pipeline.onnx.verify.verifier import Verifier
from lowtide.runtime.ort.failures import Rejected

__all__ = [
    "Case",
    "Meter",
    "Rejected",
    "Runner",
    "Verifier",
    "in_executor",
    "in_onnxruntime",
    "in_stages",
]
