"""Write a schedule into a model so that stock onnxruntime keeps to it.

Precondition: opset `LEAST_OPSET` or later.
Postcondition: the same interface and function, with random nodes still listed in their order.
"""

from lowtide.passes.pin.pinning import LEAST_OPSET, Pinned, pin
from lowtide.passes.pin.walk import peak_in, runtime_graph, runtime_order

__all__ = ["LEAST_OPSET", "Pinned", "peak_in", "pin", "runtime_graph", "runtime_order"]
