"""The facts of one plain operator's outputs, from those of its inputs.

onnx infers types and shapes. Its answers are remembered by the operator's signature, so the
repeated layers of a model, and the many candidate rewrites of it, cost one dictionary look-up.
"""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir

from lowtide.contract.limits import MOST_RANK, extent
from lowtide.graph.onnx.contrib import KNOWN, contrib_facts
from lowtide.graph.onnx.facts import Array, Fact
from lowtide.graph.onnx.folding import REARRANGING, RULES

MOST_FOLDED_ELEMENTS = 4096

Known = Sequence[Fact | None]
"""One entry for each input or output: None if it is unknown or left out."""

_MOST_REMEMBERED = 1 << 14
_MOST_EMPTY_EXTENT = 1 << 24  # An operator on an empty array may still index its other axes.
_MOST_SCALES = 32  # Floats decide shapes only as a Resize's scales or a Range's bounds.
_POOLS = ("AveragePool", "MaxPool")
_SAME_SHAPE = {"GroupNormalization", "MeanVarianceNormalization"}  # onnx infers nothing for them.
_FIRST_INFERRED_OPSET = {"GreaterOrEqual": 16, "LessOrEqual": 16}
_SIZED_BY_CONTENTS = {"Compress", "NonZero", "Unique"}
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


_Operand = tuple[ir.DataType, tuple[int, ...], bytes | None]


class _Signature(NamedTuple):
    domain: str
    op_type: str
    version: int
    attributes: tuple[tuple[str, ir.AttributeType, Any], ...]
    inputs: tuple[_Operand | None, ...]
    outputs: tuple[bool, ...]


def tensor_fact(tensor: ir.TensorProtocol) -> Fact:
    dtype, shape = tensor.dtype, tuple(tensor.shape.numpy())
    return Fact(dtype, shape, tensor.numpy() if _foldable(dtype, shape) else None)


@cache
def find_schema(domain: str, op_type: str, version: int) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(
            op_type, max(version, _FIRST_INFERRED_OPSET.get(op_type, 1)), domain
        )
    except (onnx.defs.SchemaError, TypeError):
        return None


def infer_operator(operator: Operator, inputs: Known, *, fold: bool) -> Known:
    """Here None stands only for an input that is left out."""
    if not operator.domain and (rule := _FROM_FACTS.get(operator.op_type)):
        return [rule(operator.attributes, *inputs)]
    if find_schema(operator.domain, operator.op_type, operator.version) is None:
        name, first = (operator.domain, operator.op_type), next(iter(inputs), None)
        return contrib_facts(name, operator.attributes, first) if first and name in KNOWN else ()
    if any(fact and fact.rank > MOST_RANK for fact in inputs):  # Each node could double it.
        return ()
    outputs = _inferred(_signature(operator, inputs, _decides_shapes))
    if fold and not operator.domain and all(f is None or f.data is not None for f in inputs):
        return _folded(operator, inputs, outputs) or outputs
    return outputs


def objection(operator: Operator, inputs: Known) -> str | None:
    """Why `infer_operator` gave nothing, in onnx's words."""
    if schema := find_schema(operator.domain, operator.op_type, operator.version):
        try:
            _by_schema(schema, _signature(operator, inputs, _decides_shapes))
        except _INFERENCE_ERRORS as error:
            return str(error)
    return None


def _foldable(dtype: ir.DataType, shape: tuple[int, ...]) -> bool:
    if len(shape) > MOST_RANK or extent(shape) > _MOST_EMPTY_EXTENT:
        return False
    return math.prod(shape) <= MOST_FOLDED_ELEMENTS and dtype != ir.DataType.STRING


def _decides_shapes(data: Array) -> bool:
    return data.size <= _MOST_SCALES or (data.ndim == 1 and data.dtype.kind == "i")


def _integers(values: int | tuple[int, ...]) -> Fact:
    data = np.array(values, np.int64)
    return Fact(ir.DataType.INT64, data.shape, data)


def _constant(attributes: Mapping[str, ir.Attr], *_: Fact | None) -> Fact | None:
    if (tensor := attributes.get("value")) and tensor.type == ir.AttributeType.TENSOR:
        return tensor_fact(tensor.value)
    for name, attribute in attributes.items():
        if name in ("value_string", "value_strings"):
            return Fact(ir.DataType.STRING, np.shape(attribute.value))
        if dtype := _LITERAL_TYPES.get(name):
            return tensor_fact(ir.Tensor(np.array(attribute.value, dtype)))
    return None


def _shape(attributes: Mapping[str, ir.Attr], *inputs: Fact | None) -> Fact | None:
    bounds = {name: a.value for name, a in attributes.items() if a.type == ir.AttributeType.INT}
    if not inputs or inputs[0] is None:
        return None
    return _integers(inputs[0].shape[bounds.get("start") : bounds.get("end")])


def _size(_: Mapping[str, ir.Attr], *inputs: Fact | None) -> Fact | None:
    fact = inputs[0] if inputs else None
    return _integers(fact.elements) if fact and fact.elements < 1 << 63 else None


_LITERAL_TYPES = {
    "value_int": np.int64,
    "value_ints": np.int64,
    "value_float": np.float32,
    "value_floats": np.float32,
}
_FROM_FACTS: Mapping[str, Callable[..., Fact | None]] = {
    "Constant": _constant,
    "Shape": _shape,
    "Size": _size,
}


def _signature(operator: Operator, inputs: Known, matters: Callable[[Array], bool]) -> _Signature:
    attributes = [(name, a.type, _hashable(a)) for name, a in operator.attributes.items()]
    operands = [None if fact is None else _operand(fact, matters) for fact in inputs]
    return _Signature(*operator[:3], tuple(attributes), tuple(operands), operator.outputs)


def _operand(fact: Fact, matters: Callable[[Array], bool]) -> _Operand:
    data = fact.data
    return fact.dtype, fact.shape, data.tobytes() if data is not None and matters(data) else None


def _hashable(attribute: ir.Attr) -> Any:
    if attribute.type in _SCALAR_ATTRIBUTES:
        return attribute.value
    if attribute.type in _LIST_ATTRIBUTES:
        return tuple(attribute.value)
    return ir.serde.serialize_attribute(attribute).SerializeToString()


def _node(signature: _Signature) -> onnx.NodeProto:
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


def _arrays(signature: _Signature) -> dict[str, Array]:
    return {
        f"in{at}": np.frombuffer(operand[2], operand[0].numpy()).reshape(operand[1])
        for at, operand in enumerate(signature.inputs)
        if operand and operand[2] is not None
    }


@lru_cache(_MOST_REMEMBERED)
def _inferred(signature: _Signature) -> Known:
    domain, op_type, version = signature[:3]
    # Before opset 22 the standard counts a last window that lies wholly in the padding.
    # onnxruntime drops it at every opset, as the standard now does.
    schema = find_schema(domain, op_type, max(version, 22) if op_type in _POOLS else version)
    first = signature.inputs[0] if signature.inputs else None
    if first and signature.op_type in _SAME_SHAPE:
        return [Fact(*first[:2])]
    if schema is None:
        return ()
    try:
        return _by_schema(schema, signature)
    except _INFERENCE_ERRORS:
        return ()


def _by_schema(schema: onnx.defs.OpSchema, signature: _Signature) -> Known:
    node = _node(signature)
    operands = {name: each for name, each in zip(node.input, signature.inputs, strict=True) if each}
    types = onnx.shape_inference.infer_node_outputs(
        schema,
        node,
        {name: onnx.helper.make_tensor_type_proto(*each[:2]) for name, each in operands.items()},
        {name: onnx.numpy_helper.from_array(a, name) for name, a in _arrays(signature).items()},
        opset_imports=[onnx.helper.make_opsetid(signature.domain, signature.version)],
    )
    return [_concrete(types[name]) if name in types else None for name in node.output]


def _concrete(inferred: onnx.TypeProto) -> Fact | None:
    tensor = inferred.tensor_type
    sizes = [dim.dim_value if dim.HasField("dim_value") else -1 for dim in tensor.shape.dim]
    if not tensor.elem_type or not tensor.HasField("shape") or min(sizes, default=0) < 0:
        return None
    return Fact(ir.DataType(tensor.elem_type), tuple(sizes))


def _folded(operator: Operator, inputs: Known, outputs: Known) -> Known:
    """Nothing if the outputs are large, or if the operator would fail on these inputs."""
    first = outputs[0] if outputs else None
    small = first and all(f is None or _foldable(f.dtype, f.shape) for f in outputs)
    if not small and operator.op_type not in _SIZED_BY_CONTENTS:
        return ()
    if first and (operator.op_type in REARRANGING or operator.op_type in RULES):
        return _by_rule(operator, [fact and fact.data for fact in inputs], first)
    return _evaluated(_signature(operator, inputs, lambda _: True))


def _by_rule(operator: Operator, arrays: list[Any], output: Fact) -> Known:
    try:
        if operator.op_type in REARRANGING:
            return [Fact(output.dtype, output.shape, arrays[0].reshape(output.shape))]
        attributes = {name: attribute.value for name, attribute in operator.attributes.items()}
        data = np.empty(output.shape, output.dtype.numpy())
        data[...] = RULES[operator.op_type](attributes, *arrays)
    except (ValueError, IndexError, TypeError, ArithmeticError):
        return ()
    return [Fact(output.dtype, output.shape, data)]


@lru_cache(_MOST_REMEMBERED // 16)
def _evaluated(signature: _Signature) -> Known:
    from onnx.reference import ReferenceEvaluator  # Slow to import, and most models never need it.

    node, feeds = _node(signature), _arrays(signature)
    wanted = [name for name in node.output if name]
    function = onnx.helper.make_function(
        "fold",
        "fold",
        list(feeds),
        wanted,
        [node],
        [onnx.helper.make_opsetid("", signature.version)],
    )
    try:
        with warnings.catch_warnings(action="ignore"):
            results = ReferenceEvaluator(function).run(None, feeds, attributes={})
        facts = {
            name: tensor_fact(ir.Tensor(np.asarray(result)))
            for name, result in zip(wanted, results, strict=True)
        }
    except Exception:  # The evaluator raises whatever numpy does. The shapes are still right.
        return ()
    inferred = _inferred(signature)
    return [
        _agreed(facts.get(name), inferred[at] if inferred else None)
        for at, name in enumerate(node.output)
    ]


def _agreed(evaluated: Fact | None, inferred: Fact | None) -> Fact | None:
    """Inference has the last word on type and shape."""
    if inferred is None:
        return evaluated
    if evaluated is None or evaluated.data is None or evaluated.shape != inferred.shape:
        return inferred
    return Fact(inferred.dtype, inferred.shape, evaluated.data.astype(inferred.dtype.numpy()))
