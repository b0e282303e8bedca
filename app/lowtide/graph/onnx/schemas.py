"""What onnx says of one operator: its schema, and the types and shapes of its outputs.

Answers are remembered by the operator's signature, so the repeated layers of a model, and the many
candidate rewrites of it, cost one dictionary look-up.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir

from lowtide.graph.onnx.tensor_info import Array, TensorInfo

Known = Sequence[TensorInfo | None]
"""One entry for each input or output: None if it is unknown or left out."""

BROADCASTING_OPSET = 7
"""The first that broadcasts as numpy does, and the first that onnxruntime fully runs."""

MOST_REMEMBERED = 1 << 14
_MOST_SCALES = 32  # Floats decide shapes only as a Resize's scales or a Range's bounds.
_CORRECTED_AT = {"AveragePool": 22, "LpPool": 22, "MaxPool": 22, "Squeeze": 11}
"""From these opsets on, onnx infers the shapes that onnxruntime makes at every opset.

Before them it counts a pool's last window that lies wholly in the padding, and skips axes that are
not in order.
"""
_SAME_SHAPE = {"GroupNormalization", "MeanVarianceNormalization"}  # onnx infers nothing for them.
_FIRST_INFERRED_OPSET = {"GreaterOrEqual": 16, "LessOrEqual": 16}
_REDEFINED_AT = {"Cast": 6, "PRelu": 7, "Selu": 6, "Tile": 6, "Upsample": 7}
_SCALAR_ATTRIBUTES = {ir.AttributeType.INT, ir.AttributeType.FLOAT, ir.AttributeType.STRING}
_LIST_ATTRIBUTES = {ir.AttributeType.INTS, ir.AttributeType.FLOATS, ir.AttributeType.STRINGS}
_INFERENCE_ERRORS = (
    onnx.shape_inference.InferenceError,
    onnx.checker.ValidationError,
    ValueError,
    IndexError,
    RuntimeError,
)


class Operator(NamedTuple):
    """A node apart from its values, with any reference to a function's attribute resolved."""

    domain: str
    op_type: str
    version: int
    attributes: Mapping[str, ir.Attr]
    outputs: tuple[bool, ...]
    """Whether each is asked for."""


NamedShape = tuple[int | str, ...]
"""A size that is unknown has a name, which may be empty."""

Operand = tuple[ir.DataType, Any, bytes | None]
"""A type, a `NamedShape` or None for any rank, and the contents."""


class Signature(NamedTuple):
    """All that inference sees of a node, in a form that can be a cache key."""

    domain: str
    op_type: str
    version: int
    attributes: tuple[tuple[str, ir.AttributeType, Any], ...]
    inputs: tuple[Operand | None, ...]
    outputs: tuple[bool, ...]


@cache
def find_schema(domain: str, op_type: str, version: int) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(
            op_type, max(version, _FIRST_INFERRED_OPSET.get(op_type, 1)), domain
        )
    except (onnx.defs.SchemaError, TypeError):
        return None


def same_meaning(op_type: str, old: int, new: int) -> bool:
    """Whether two opsets define the operator alike, apart from the types that it admits.

    Most new versions only admit more types, and a runtime refuses a type that it lacks.
    """

    def definition(opset: int) -> object:
        if (schema := find_schema("", op_type, opset)) is None:
            return None
        defaults = {name: each.default_value for name, each in schema.attributes.items()}
        return schema.doc, defaults, [each.name for each in (*schema.inputs, *schema.outputs)]

    return definition(old) == definition(new)


def is_legacy(op_type: str, attributes: Mapping[str, ir.Attr], opset: int) -> bool:
    """Whether the node means something else than it would from opset 7 on.

    onnxruntime runs none of these, so no rule or kernel can be held to it.
    """
    if opset >= BROADCASTING_OPSET:
        return False
    if op_type in ("BatchNormalization", "Dropout"):
        return "is_test" not in attributes or not attributes["is_test"].value
    is_aligned_by_axis = "broadcast" in attributes and "axis" in attributes
    return is_aligned_by_axis or opset < _REDEFINED_AT.get(op_type, 0)


def objection(operator: Operator, inputs: Known) -> str | None:
    """Why inference gave nothing, in onnx's words."""
    if schema := find_schema(operator.domain, operator.op_type, operator.version):
        try:
            _by_schema(schema, signature_of(operator, inputs))
        except _INFERENCE_ERRORS as error:
            return str(error)
    return None


def _decides_shapes(data: Array) -> bool:
    return data.size <= _MOST_SCALES or (data.ndim == 1 and data.dtype.kind == "i")


def signature_of(
    operator: Operator, inputs: Known, matters: Callable[[Array], bool] = _decides_shapes
) -> Signature:
    """The signature includes the contents of those inputs that `matters` accepts."""
    attributes = [(name, a.type, _hashable(a)) for name, a in operator.attributes.items()]
    operands = [None if info is None else _operand(info, matters) for info in inputs]
    return Signature(*operator[:3], tuple(attributes), tuple(operands), operator.outputs)


def _operand(info: TensorInfo, matters: Callable[[Array], bool]) -> Operand:
    data = info.data
    return info.dtype, info.shape, data.tobytes() if data is not None and matters(data) else None


def _hashable(attribute: ir.Attr) -> Any:
    if attribute.type in _SCALAR_ATTRIBUTES:
        return attribute.value
    if attribute.type in _LIST_ATTRIBUTES:
        return tuple(attribute.value)
    return ir.serde.serialize_attribute(attribute).SerializeToString()


def node_of(signature: Signature) -> onnx.NodeProto:
    node = onnx.helper.make_node(
        signature.op_type,
        [f"in{at}" if operand else "" for at, operand in enumerate(signature.inputs)],
        [f"out{at}" if wanted else "" for at, wanted in enumerate(signature.outputs)],
        domain=signature.domain,
    )
    for name, kind, value in signature.attributes:
        if kind in _SCALAR_ATTRIBUTES or kind in _LIST_ATTRIBUTES:
            node.attribute.append(ir.serde.serialize_attribute(ir.Attr(name, kind, value)))
        else:
            node.attribute.add().ParseFromString(value)
            node.attribute[-1].name = name
    return node


def arrays_of(signature: Signature) -> dict[str, Array]:
    return {
        f"in{at}": np.frombuffer(operand[2], operand[0].numpy()).reshape(operand[1])
        for at, operand in enumerate(signature.inputs)
        if operand and operand[2] is not None
    }


@lru_cache(MOST_REMEMBERED)
def inferred_by_onnx(signature: Signature) -> Known:
    domain, op_type, version = signature[:3]
    schema = find_schema(domain, op_type, max(version, _CORRECTED_AT.get(op_type, 1)))
    first = signature.inputs[0] if signature.inputs else None
    if first and signature.op_type in _SAME_SHAPE:
        return [TensorInfo(*first[:2])]
    if schema is None:
        return ()
    try:
        return [_concrete(each) if each else None for each in _by_schema(schema, signature)]
    except _INFERENCE_ERRORS:
        return ()


@lru_cache(MOST_REMEMBERED)
def named_shapes_by_onnx(signature: Signature) -> Sequence[NamedShape | None]:
    """The output shapes for operands whose sizes may be names, which onnx hands on."""
    if (schema := find_schema(*signature[:3])) is None:
        return ()
    try:
        return [_named(each) if each else None for each in _by_schema(schema, signature)]
    except _INFERENCE_ERRORS:
        return ()


def _by_schema(schema: onnx.defs.OpSchema, signature: Signature) -> list[onnx.TypeProto | None]:
    node = node_of(signature)
    operands = {name: each for name, each in zip(node.input, signature.inputs, strict=True) if each}
    types = onnx.shape_inference.infer_node_outputs(
        schema,
        node,
        {name: onnx.helper.make_tensor_type_proto(*each[:2]) for name, each in operands.items()},
        {name: onnx.numpy_helper.from_array(a, name) for name, a in arrays_of(signature).items()},
        opset_imports=[onnx.helper.make_opsetid(signature.domain, signature.version)],
    )
    return list(map(types.get, node.output))


def _named(inferred: onnx.TypeProto) -> NamedShape | None:
    if not inferred.tensor_type.HasField("shape"):
        return None
    dims = inferred.tensor_type.shape.dim
    return tuple(d.dim_value if d.HasField("dim_value") else d.dim_param for d in dims)


def _concrete(inferred: onnx.TypeProto) -> TensorInfo | None:
    shape, dtype = _named(inferred), inferred.tensor_type.elem_type
    sizes = tuple([size for size in shape or () if isinstance(size, int) and size >= 0])
    return TensorInfo(ir.DataType(dtype), sizes) if dtype and sizes == shape else None
