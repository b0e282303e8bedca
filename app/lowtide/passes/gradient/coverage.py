"""The forms of each operator that its gradient rule accounts for. Any other is refused by name.

So whatever a later opset adds to an operator can't be ignored by a rule that was written before.
"""

from collections.abc import Iterator, Mapping, Sequence

import onnx
import onnx_ir as ir

from lowtide.graph.onnx.schemas import find_schema
from lowtide.graph.onnx.traits import Trait

_WINDOW = "auto_pad=NOTSET|SAME_LOWER|SAME_UPPER|VALID dilations kernel_shape pads strides"
_CAST = "round_mode=down|nearest|up saturate"
_LOSS = "ignore_index reduction=mean|none|sum"
_SCATTER = "reduction=add|max|min|mul|none"
_BLOCKS = "blocksize mode=CRD|DCR"

_COVERED: Mapping[str, str] = {
    **dict.fromkeys(Trait.REDUCTION.op_types, "axes keepdims noop_with_empty_axes"),
    **dict.fromkeys(("Celu", "Elu", "LeakyRelu", "Swish"), "alpha"),
    **dict.fromkeys(("Concat", "Flatten", "Gather", "GatherElements"), "axis"),
    **dict.fromkeys(("LogSoftmax", "Softmax"), "axis"),
    "Attention": """
        attn_mask past_key past_value nonpad_kv_seqlen present_key present_value qk_matmul_output
        is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode
        right_window_size scale softcap softmax_precision
        """,
    "AveragePool": f"{_WINDOW} ceil_mode count_include_pad",
    "BatchNormalization": "epsilon momentum training_mode",
    "Cast": f"{_CAST} to",
    "CastLike": _CAST,
    "Clip": "max min",
    "Conv": f"{_WINDOW} B group",
    "ConvTranspose": f"{_WINDOW} B group output_padding output_shape",
    "CumSum": "exclusive reverse",
    "DepthToSpace": _BLOCKS,
    "Dropout": "ratio seed training_mode",
    "Einsum": "equation",
    "GatherND": "batch_dims",
    "Gelu": "approximate=none|tanh",
    "Gemm": "C alpha beta transA transB",
    "GroupNormalization": "epsilon num_groups stash_type",
    "HardSigmoid": "alpha beta",
    "InstanceNormalization": "epsilon",
    "LayerNormalization": "B Mean InvStdDev axis epsilon stash_type",
    "MaxPool": f"{_WINDOW} ceil_mode storage_order",
    "NegativeLogLikelihoodLoss": f"{_LOSS} weight",
    "Pad": "axes constant_value mode=constant|edge|reflect|wrap",
    "RMSNormalization": "axis epsilon stash_type",
    "Reshape": "allowzero",
    "Resize": """
        roi scales sizes antialias axes coordinate_transformation_mode cubic_coeff_a
        exclude_outside extrapolation_value mode=cubic|linear|nearest nearest_mode
        """,
    "RotaryEmbedding": "position_ids interleaved num_heads rotary_embedding_dim",
    "ScatterElements": f"{_SCATTER} axis",
    "ScatterND": _SCATTER,
    "Selu": "alpha gamma",
    "Slice": "axes steps",
    "SoftmaxCrossEntropyLoss": f"{_LOSS} weights log_prob",
    "SpaceToDepth": _BLOCKS,
    "Split": "axis num_outputs split",
    "Squeeze": "axes",
    "TopK": "axis largest sorted",
    "Transpose": "perm",
    "Trilu": "k upper",
}
"""Attributes, optional inputs and optional outputs, by their names in the schema.

A string that the rule interprets lists the values that it knows.
"""


def uncovered_forms(node: ir.Node, opset: int, has_gradient: Sequence[bool]) -> Iterator[str]:
    """What the node uses and its rule doesn't know, as phrases to follow the operator's name."""
    # onnxruntime had LayerNormalization before the standard did.
    schema = find_schema(node.domain, node.op_type, opset) or onnx.defs.get_schema(node.op_type)
    entries = (entry.partition("=") for entry in _COVERED.get(node.op_type, "").split())
    covered = {name: choices for name, _, choices in entries}
    for name, attribute in node.attributes.items():
        if name in covered:
            is_known = not covered[name] or attribute.value in covered[name].split("|")
        else:
            is_known = attribute.value == _default(schema, name)
        if not is_known:
            yield f"with {name}={attribute.value}"
    is_given = [value is not None for value in node.inputs]
    for phrase, parameters, used in (
        ("with the input", schema.inputs, is_given),
        ("through its output", schema.outputs, has_gradient),
    ):
        for parameter, is_used in zip(parameters, used, strict=False):
            is_optional = parameter.option == onnx.defs.OpSchema.FormalParameterOption.Optional
            if is_used and is_optional and parameter.name not in covered:
                yield f"{phrase} {parameter.name}"


def _default(schema: onnx.defs.OpSchema, name: str) -> object:
    attribute = schema.attributes.get(name)
    if attribute is None or not attribute.default_value.name:
        return None
    return ir.serde.deserialize_attribute(attribute.default_value).value
