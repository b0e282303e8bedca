"""Symbolic shapes: what holds of a model's values at every input, and not only at a sample.

    proven = prove_shapes(model, env)
    assumed = speculate_shapes(model, shapes, proven)

Both give a `SymbolicTensor` for each value whose rank they know. A size is a `Dim`: an `int`, or a
polynomial in symbols. Two sizes that compare equal are equal in every run. Two that don't may
still be.

`prove_shapes` relies on the graph and its declared interface alone. Every dynamic axis of an input
is a symbol of its own, whatever its name, since no runtime holds a caller to the names. An input's
default says nothing, an If may take either branch, and any axis may be empty.

`speculate_shapes` goes further, as TorchDynamo does. It answers each question that can't be proven
as the sample would, and notes the answer as a guard. A tensor's shape then holds in every run in
which its guards do, and a rewrite that relies on it must compute them.
"""

from lowtide.graph.onnx.symbolic.analysis import prove_shapes, speculate_shapes
from lowtide.graph.onnx.symbolic.dims import Dim
from lowtide.graph.onnx.symbolic.tensors import Guards, SymbolicEnv, SymbolicTensor

__all__ = ["Dim", "Guards", "SymbolicEnv", "SymbolicTensor", "prove_shapes", "speculate_shapes"]
