"""One node of an eager graph, computed from the arrays that its inputs hold."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from lowtide.eager.arrays import fitted, info_of
from lowtide.eager.nodes import Node
from lowtide.eager.operators import checked, refusal
from lowtide.graph.onnx.schemas import Known
from lowtide.graph.onnx.tensor_info import Array
from lowtide.runtime import kernels


def computed(node: Node, opset: int, seed: int) -> list[Array]:
    if node.read is not None:
        assert node.outputs[0].info is not None
        return [fitted(node.read(), node.name, node.outputs[0].info)]
    arrays = [slot.held() if slot else None for slot in node.inputs]
    if any(slot.info is None for slot in node.outputs):
        checked(node, _env(arrays), len(node.outputs), opset)
    rng = np.random.default_rng([seed, node.index, node.version]) if node.mutable else None
    try:
        results = kernels.evaluate(_alone(node), arrays, opset=opset, rng=rng)
    except MemoryError:
        raise
    except Exception as error:  # Kernels raise whatever numpy does, as for an index too large.
        raise refusal(node, _env(arrays), str(error) or repr(error)) from error
    if not all(isinstance(each, np.ndarray) and each.dtype.kind not in "OSU" for each in results):
        raise refusal(node, _env(arrays), "a session holds only tensors of numbers")
    return results


def _env(arrays: Sequence[Array | None]) -> Known:
    return [None if array is None else info_of(array, with_data=True) for array in arrays]


def _alone(node: Node) -> ir.Node:
    """The node as kernels take it. Its `seed` is for export: the session's decides each draw."""
    inputs = [None if slot is None else ir.Value(name=slot.name) for slot in node.inputs]
    attributes = [attribute for name, attribute in node.attributes.items() if name != "seed"]
    outputs = [ir.Value(name=slot.name) for slot in node.outputs]
    return ir.Node("", node.op, inputs, attributes, outputs=outputs, name=node.name)
