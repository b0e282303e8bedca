"""Write a schedule into a model so that stock onnxruntime keeps to it."""

from lowtide.passes.pin.pinning import LEAST_OPSET, Pinned, pin, runtime_graph
from lowtide.passes.pin.walk import peak_in, runtime_order

__all__ = ["LEAST_OPSET", "Pinned", "peak_in", "pin", "runtime_graph", "runtime_order"]
