"""Estimates of the arithmetic that a node does, and of the memory that it needs inside."""

from collections.abc import Callable, Iterable

import onnx_ir as ir

from lowtide.graph.onnx.loops import trips
from lowtide.graph.onnx.operators import is_branch, is_view
from lowtide.graph.onnx.structure import bodies
from lowtide.graph.onnx.tensor_info import ShapeEnv, TensorInfo
from lowtide.graph.onnx.work_rules import FLOP_RULES, SCRATCH_RULES, SOFTMAX_FLOPS, by_rule

FLOPS_PER_BYTE = 4.0
"""Roughly the arithmetic that a CPU core does in the time that it takes to move a byte."""

ScratchRule = Callable[[ir.Node, ShapeEnv], int]

_FLOPS_PER_ELEMENT = {
    op: count
    for count, ops in {
        0: "Concat Constant ConstantOfShape DepthToSpace Expand Gather GatherElements GatherND Pad "
        "Range ScatterElements ScatterND Shape Size Slice SpaceToDepth Split Tile Transpose Trilu",
        8: "BatchNormalization GroupNormalization InstanceNormalization LayerNormalization "
        "RMSNormalization Resize Sqrt",
        SOFTMAX_FLOPS: "Cos Elu Erf Exp Gelu Log LogSoftmax LRN Mish Pow Sigmoid Sin Softmax "
        "Softplus Swish Tanh",
    }.items()
    for op in ops.split()
}
_READS_ONLY_SIZES = frozenset({"Shape", "Size"})
_READS_WHAT_IT_WRITES = frozenset({"Gather", "GatherElements", "GatherND", "Slice"})


def flops(node: ir.Node, env: ShapeEnv) -> float:
    """Arithmetic operations: a multiply-add is two. A tensor of unknown size adds none."""
    if bodies(node):
        return _over_bodies(flops, node, env)
    if is_view(node):
        return 0.0
    estimate = by_rule(FLOP_RULES, node, env)
    if estimate is None:
        largest = max((f.elements for f in _known([*node.inputs, *node.outputs], env)), default=0)
        estimate = largest * _FLOPS_PER_ELEMENT.get(node.op_type, 1)
    return float(estimate)


def traffic_bytes(node: ir.Node, env: ShapeEnv) -> float:
    """Bytes read and written."""
    if is_view(node):
        return 0.0
    written = sum(info.nbytes for info in _known(node.outputs, env))
    if bodies(node):
        return written + _over_bodies(traffic_bytes, node, env)
    if node.op_type in _READS_ONLY_SIZES:
        return written
    if node.op_type in _READS_WHAT_IT_WRITES:
        return 2 * written
    read = sum(info.nbytes for info in _known(node.inputs, env))
    return read + written + 2 * scratch_bytes(node, env)


def cost(node: ir.Node, env: ShapeEnv) -> float:
    """Running time, in flops: arithmetic plus memory traffic."""
    return flops(node, env) + FLOPS_PER_BYTE * traffic_bytes(node, env)


def kernel_cost(arithmetic_flops: float, boundary_bytes: int) -> float:
    """A kernel that runs tile by tile moves only its inputs and outputs through memory."""
    return arithmetic_flops + FLOPS_PER_BYTE * boundary_bytes


def scratch_bytes(node: ir.Node, env: ShapeEnv) -> int:
    """What onnxruntime holds while it runs the operator, beyond inputs, outputs and bodies."""
    return by_rule(SCRATCH_RULES, node, env) or 0


def tiled_scratch_bytes(node: ir.Node, env: ShapeEnv) -> int:
    """In an arena no operator needs space of its own: kernels cut their work to fit one region."""
    return 0


def _over_bodies(
    measure: Callable[[ir.Node, ShapeEnv], float], node: ir.Node, env: ShapeEnv
) -> float:
    totals = [
        trips(node, body, env) * sum(measure(inner, env) for inner in body) for body in bodies(node)
    ]
    return float(max(totals) if is_branch(node) else sum(totals))


def _known(values: Iterable[ir.Value | None], env: ShapeEnv) -> list[TensorInfo]:
    return [env[value] for value in values if value is not None and value in env]
