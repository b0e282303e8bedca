"""onnx's reference implementation, for the operators on which it agrees with onnxruntime.

It reads many old versions of an operator as the newest, such as those of Softmax,
BatchNormalization and RoiAlign, and gets some pools and Resizes wrong at every version. So nothing
else may import it.
"""

import warnings
from collections.abc import Mapping
from typing import Any

import onnx

from lowtide.graph.onnx.schemas import find_schema
from lowtide.graph.onnx.single_node import single_node_model

AGREED: Mapping[str, tuple[int, ...]] = {
    "ArgMax": (1, 11, 12, 13),
    "ArgMin": (1, 11, 12, 13),
    "BatchNormalization": (14, 15),
    "BitShift": (11, 28),
    "BitwiseAnd": (18,),
    "BitwiseNot": (18,),
    "BitwiseOr": (18,),
    "BitwiseXor": (18,),
    "Cast": (6, 9, 13, 19, 21, 23, 24, 25, 28),
    "CastLike": (15, 19, 21, 23, 24, 25),
    "Clip": (6, 11, 12, 13),
    "Compress": (9, 11, 28),
    "Cos": (7, 22),
    "CumProd": (26,),
    "CumSum": (11, 14),
    "DequantizeLinear": (19, 21, 23, 24, 25, 28),
    "Det": (11, 22),
    "Einsum": (12, 28),
    "Erf": (9, 13),
    "Exp": (6, 13),
    "EyeLike": (9, 22),
    "GatherElements": (11, 13),
    "GatherND": (11, 12, 13),
    "Gemm": (7, 9, 11, 13),
    "IsInf": (10, 20),
    "IsNaN": (9, 13, 20),
    "Log": (6, 13),
    "LogSoftmax": (13,),
    "MatMul": (1, 9, 13),
    "Mean": (6, 8, 13),
    "NonZero": (9, 13),
    "OneHot": (9, 11, 28),
    "Pad": (2, 11, 13, 18, 19, 21, 23, 24, 25),
    "QuantizeLinear": (10, 13, 19, 21, 23, 24, 25, 28),
    "ReduceL1": (1, 11, 13, 18),
    "ReduceL2": (1, 11, 13, 18),
    "ReduceMax": (1, 11, 12, 13, 18, 20),
    "ReduceMin": (1, 11, 12, 13, 18, 20),
    "ReduceProd": (1, 11, 13, 18),
    "ReduceSum": (1, 11, 13),
    "Relu": (6, 13, 14),
    "Round": (11, 22),
    "ScatterElements": (11, 13, 16, 18),
    "ScatterND": (11, 13, 16, 18),
    "Sigmoid": (6, 13),
    "Sign": (9, 13),
    "Sin": (7, 22),
    "Softmax": (13,),
    "Softplus": (1, 22),
    "Split": (2, 11, 13, 18),
    "Sum": (6, 8, 13),
    "Tan": (7, 22),
    "Tanh": (6, 13),
    "Tile": (6, 13),
    "TopK": (1, 10, 11, 24),
    "Trilu": (14,),
    "Unique": (11, 28),
    "Xor": (7,),
}
"""The opsets that introduced the versions of each operator that a test holds to onnxruntime."""


def is_agreed(domain: str, op_type: str, opset: int) -> bool:
    schema = None if domain else find_schema(domain, op_type, opset)
    return schema is not None and schema.since_version in AGREED.get(op_type, ())


def reference_outputs(node: onnx.NodeProto, opset: int, feeds: Mapping[str, Any]) -> list[Any]:
    """Those that the node names. It raises whatever numpy does."""
    from onnx.reference import ReferenceEvaluator  # Slow to import, and most models never need it.

    schema = find_schema(node.domain, node.op_type, opset)
    assert schema is not None
    assert is_agreed(node.domain, node.op_type, opset)
    # The evaluator chooses its code by the opset, so it gets the very one that was tested.
    model = single_node_model(node, schema.since_version, feeds)
    with warnings.catch_warnings(action="ignore"):
        return list(ReferenceEvaluator(model).run(None, dict(feeds)))
