"""onnxruntime's own operators that work row by row, as its optimizer and quantizer write them."""

from collections.abc import Mapping

import onnx_ir as ir

from lowtide.graph.onnx.tensor_info import TensorInfo

_MICROSOFT = "com.microsoft"
_Name = tuple[str, str]

POINTWISE = frozenset((_MICROSOFT, op) for op in ("BiasGelu", "FastGelu", "Gelu", "QuickGelu"))
"""Any further input is a bias along the last axis."""

SKIP_NORMS = frozenset(
    (_MICROSOFT, op) for op in ("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
)
"""They add their first two inputs. The fourth output is that sum."""

NORMS = frozenset({("", "LayerNormalization"), ("", "SimplifiedLayerNormalization")})
"""onnxruntime has them in the standard's domain, at any opset."""

QUANTIZED_MATMUL = (_MICROSOFT, "MatMulNBits")

KNOWN = frozenset({*POINTWISE, *SKIP_NORMS, *NORMS, QUANTIZED_MATMUL})


def contrib_shapes(
    name: _Name, attributes: Mapping[str, ir.Attr], first: TensorInfo
) -> list[TensorInfo | None]:
    """The outputs' shapes, from the first input's. Statistics are left to a traced run."""
    if name == QUANTIZED_MATMUL:
        columns = attributes.get("N")
        if columns is None or not isinstance(columns.value, int) or columns.value < 0:
            return []
        return [TensorInfo(first.dtype, (*first.shape[:-1], columns.value))]
    same = TensorInfo(first.dtype, first.shape)
    return [same, None, None, same] if name in SKIP_NORMS else [same]
