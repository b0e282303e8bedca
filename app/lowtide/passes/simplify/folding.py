"""Constant folding: infers a node's results, and gives the tensors that can replace it."""

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.folding import RULES
from lowtide.graph.onnx.inference import infer_operator
from lowtide.graph.onnx.operators import draws_numbers, is_constant, is_standard
from lowtide.graph.onnx.schemas import Known, Operator
from lowtide.graph.onnx.structure import bodies
from lowtide.graph.onnx.tensor_info import ShapeEnv, TensorInfo
from lowtide.graph.onnx.traits import Trait
from lowtide.passes.simplify.constants import Constants

_NODE_BYTES = 64
"""About what a node takes in a file, so a result of this size never makes the file larger."""

_QUANTIZING = {"DequantizeLinear", "DynamicQuantizeLinear", "QuantizeLinear"}
_CASTS = {"Cast", "CastLike"}
_DEFERRED = {
    *Trait.VIEW.op_types,
    "Add",
    "Cast",
    "Concat",
    "Mul",
    "Neg",
    "Slice",
    "Sub",
    "Transpose",
}
_DEFERRED_FOR_FLOATS = {"Div", "Reciprocal", "Sqrt"}
"""With `_DEFERRED`, those that can't fail once their shapes fit."""


def proven_env(node: ir.Node, env: ShapeEnv, opset: int) -> Known:
    """What is proven of the node's results. Nothing is of control flow or custom operators."""
    inputs = [env.get(value) if value else None for value in node.inputs]
    if not is_standard(node) or bodies(node) or inputs.count(None) > node.inputs.count(None):
        return ()
    wanted = tuple(bool(value.name) for value in node.outputs)
    operator = Operator("", node.op_type, opset, node.attributes, wanted)
    folds = not draws_numbers(node) and node.op_type not in _QUANTIZING
    with np.errstate(all="ignore"):
        results = infer_operator(operator, inputs, fold=folds)
    if _unpacks(node, inputs, results):
        return [info and TensorInfo(info.dtype, info.shape) for info in results]
    return results


def folded(node: ir.Node, env: ShapeEnv, constants: Constants) -> list[ir.TensorProtocol] | None:
    """A tensor for each output, if the node is constant and folding does not grow the file."""
    results = [info for value in node.outputs if (info := env.get(value)) and _is_plain(info)]
    if is_constant(node) or len(results) < len(node.outputs):
        return None
    is_known = all(info.data is not None for info in results)
    if not (is_known or _can_defer(node, env, constants)):
        return None
    added_bytes = sum(info.nbytes for info in results) - _NODE_BYTES
    if added_bytes > 0 and added_bytes > _freed_bytes(node, constants):
        return None
    if is_known:
        return [ir.Tensor(np.array(info.data, order="C"), info.dtype) for info in results]
    return [_deferred(node, results[0], constants)]


def _unpacks(node: ir.Node, inputs: Known, results: Known) -> bool:
    """Whether it widens a weight that was made narrow on purpose, as to fp16 or int8."""
    given, made = inputs[0] if inputs else None, results[0] if results else None
    if node.op_type not in _CASTS or given is None or made is None:
        return False
    is_narrow = given.dtype != ir.DataType.BOOL and given.nbytes <= 2 * given.elements
    return not _is_plain(made) or (is_narrow and made.nbytes > given.nbytes)


def _is_plain(info: TensorInfo) -> bool:
    """Whether numpy has the type, and so rounds to it as a runtime would."""
    dtype = info.dtype.numpy()
    return dtype.kind in "biuf" and dtype.isbuiltin == 1


def _freed_bytes(node: ir.Node, constants: Constants) -> int:
    own = (
        constants.tensor(value)
        for value in set(filter(None, node.inputs))
        if value.graph is node.graph and not value.is_graph_output()
        if all(reader is node for reader in value.consumers())
    )
    return sum(t.nbytes for t in own if t is not None and t.dtype != ir.DataType.STRING)


def _can_defer(node: ir.Node, env: ShapeEnv, constants: Constants) -> bool:
    operands, result = list(filter(None, node.inputs)), env[node.outputs[0]]
    is_float = result.dtype.is_floating_point()
    return (
        (node.op_type in _DEFERRED or (is_float and node.op_type in _DEFERRED_FOR_FLOATS))
        and all(constants.tensor(value) is not None and _is_plain(env[value]) for value in operands)
        and not _unpacks(node, [env[operands[0]]], [result])
    )


def _deferred(node: ir.Node, result: TensorInfo, constants: Constants) -> ir.TensorProtocol:
    """A large result is computed while it is written, so only one is in memory at a time."""
    op_type = node.op_type
    attributes = {name: attribute.value for name, attribute in node.attributes.items()}
    tensors = [constants.tensor(value) if value else None for value in node.inputs]

    def compute() -> ir.TensorProtocol:
        arrays = [None if tensor is None else tensor.numpy() for tensor in tensors]
        with np.errstate(all="ignore"):
            is_view = op_type in Trait.VIEW.op_types
            made = arrays[0] if is_view else RULES[op_type](attributes, *arrays)
            made = np.asarray(made, result.dtype.numpy(), order="C").reshape(result.shape)
        return ir.Tensor(made, result.dtype)

    return ir.LazyTensor(compute, result.dtype, ir.Shape(result.shape, frozen=True))
