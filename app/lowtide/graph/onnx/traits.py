"""Facts about operators that more than one analysis or pass needs, in one table.

What a pass does with an operator is its own affair, and goes in its own `RuleTable`.
"""

from enum import Enum

import onnx_ir as ir

MICROSOFT = "com.microsoft"


class Trait(Enum):
    """The operators that have a trait: the standard's, then those of onnxruntime's own domain."""

    ELEMENTWISE = """
        Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr
        BitwiseXor Cast Ceil Celu Clip Cos Cosh Div Elu Equal Erf Exp Floor Gelu Greater
        GreaterOrEqual HardSigmoid HardSwish IsInf IsNaN LeakyRelu Less LessOrEqual Log Max
        Mean Min Mish Mod Mul Neg Not Or PRelu Pow Reciprocal Relu Round Selu Shrink Sigmoid Sign
        Sin Sinh Softplus Softsign Sqrt Sub Sum Swish Tan Tanh ThresholdedRelu Where Xor
        """
    """Each element of the one output follows from one element of each input."""

    VIEW = "Flatten Identity Reshape Squeeze Unsqueeze"
    """The result is the first input in another shape."""

    GATHER = "Gather GatherElements GatherND"
    """Reads its first input at the indices in its second."""

    SCATTER = "ScatterElements ScatterND"
    """Writes its third input into a copy of its first, at the indices in its second."""

    DATA_MOVEMENT = f"""
        {GATHER} Concat DepthToSpace Expand Pad Slice SpaceToDepth Split Tile Transpose Trilu
        """
    """Copies elements or fills in a constant, and computes no number."""

    REDUCTION = """
        ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
        ReduceSum ReduceSumSquare
        """
    """Combines the elements along `axes`."""

    RANDOM = "Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike"
    """Always draws random numbers. A Dropout does so only while it trains."""

    READS_ONLY_SHAPE = "Shape Size"
    """The result does not depend on the input's contents."""

    BIASED_ACTIVATION = "", "BiasGelu FastGelu Gelu QuickGelu"
    """Elementwise, but any further input is a bias along the last axis."""

    QUANTIZED_ACTIVATION = "", "QLinearLeakyRelu QLinearSigmoid"
    """Elementwise in its first input. The others are scales and zero points."""

    LAYER_NORM = "LayerNormalization SimplifiedLayerNormalization"
    """onnxruntime has these in the standard's domain at any opset, also where onnx has neither."""

    SKIP_NORM = "", "SkipLayerNormalization SkipSimplifiedLayerNormalization"
    """Normalizes the sum of its first two inputs. The fourth output is that sum."""

    PACKED_MATMUL = "", "MatMulBnb4 MatMulNBits"
    """Multiplies by a quantized matrix of `N` columns."""

    def __init__(self, standard: str, microsoft: str = "") -> None:
        self.op_types = frozenset(standard.split())
        """The standard's alone, by name, for the keys of a rule table."""
        self.contrib_types = frozenset(microsoft.split())
        """Likewise, those of onnxruntime's domain."""
        self.operators = frozenset(
            {("", op) for op in self.op_types} | {(MICROSOFT, op) for op in self.contrib_types}
        )
        """All of them, by domain and name."""


PRODUCTS = (
    *("FusedGemm", "FusedMatMul", "Gemm", "MatMul"),
    *("DynamicQuantizeMatMul", "MatMulInteger", "MatMulIntegerToFloat"),
)
PACKED_INPUTS = {
    **dict.fromkeys((*PRODUCTS, "Attention", "ConvTranspose", "MatMulNBits", "QAttention"), (1,)),
    **dict.fromkeys(("QGemm", "QLinearConv", "QLinearMatMul"), (3,)),
    **dict.fromkeys(("GRU", "LSTM"), (1, 2)),
}
"""The weights that a kernel of onnxruntime copies into a layout of its own, by position."""


def has_trait(node: ir.Node, trait: Trait) -> bool:
    return (node.domain, node.op_type) in trait.operators
