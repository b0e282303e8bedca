"""Evaluate ONNX operators as they are inserted, and run again only what a change reaches.

session = Session()
x = session.variable([1.0, 2.0], name="x")
y = session.op("Relu", x - 1.5)
x.set([3.0, 4.0])
y.numpy()
"""

from lowtide.eager.session import Session, Value, Variable

__all__ = ["Session", "Value", "Variable"]
