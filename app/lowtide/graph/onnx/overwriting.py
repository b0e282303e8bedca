"""Which inputs a node may write its results over, if nothing reads them afterwards."""

import onnx_ir as ir

from lowtide.graph.onnx.tensor_info import ShapeEnv, TensorInfo


def overwritable(node: ir.Node, result: ir.Value, env: ShapeEnv) -> list[ir.Value]:
    """For an elementwise node or kernel: the inputs laid out as the result is.

    Each element is then written on the very bits that it was read from, so any order of the
    elements is safe, a parallel one too. A broadcast input has fewer elements, and is read again.
    """
    if (wanted := _extent(env.get(result))) is None:
        return []
    given = (value for value in dict.fromkeys(node.inputs) if value is not None)
    return [value for value in given if _extent(env.get(value)) == wanted]


def _extent(info: TensorInfo | None) -> tuple[int, int] | None:
    if info is None or info.dtype == ir.DataType.STRING or not info.elements:
        return None
    return info.elements, info.dtype.bitwidth
