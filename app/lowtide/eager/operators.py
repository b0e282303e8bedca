"""Looks up an operator that a user names, converts its arguments, checks it and runs it."""

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from difflib import get_close_matches
from numbers import Real
from operator import index
from typing import Any, SupportsInt, cast

import numpy as np
import onnx
import onnx_ir as ir

from lowtide.contract.errors import BadInput
from lowtide.contract.wording import suggestion
from lowtide.eager.arrays import digest, fitted, info_of, owned
from lowtide.eager.nodes import Node, Slot
from lowtide.eager.shape_checks import shape_error
from lowtide.graph.onnx.inference import infer_operator
from lowtide.graph.onnx.schemas import Known, Operator, find_schema, objection
from lowtide.graph.onnx.tensor_info import Array
from lowtide.graph.onnx.traits import Trait
from lowtide.runtime import kernels

Schema = onnx.defs.OpSchema

MOST_OUTPUTS = 1024

_NAMES_A_TYPE = ("to", "dtype")
_ONNX_PREFIX = re.compile(r"\[\w+\] ?|\(op_type:[^)]*\): ?")


def schema_of(op: str, opset: int) -> Schema:
    if not isinstance(op, str):
        raise BadInput(f'{op!r:.80} is no operator. Name one first, as in op("Relu", x).')
    if (schema := find_schema("", op, opset)) is None or schema.deprecated:
        raise BadInput(f"Opset {opset} has no operator {op[:80]!r}. {_fix_for_unknown(op)}")
    if any(each.type == Schema.AttrType.GRAPH for each in schema.attributes.values()):
        raise BadInput(f"{op} has a body, which a session can't hold. Branch or loop around it.")
    return schema


def _fix_for_unknown(op: str) -> str:
    known = {
        each.name.lower(): each.name for each in onnx.defs.get_all_schemas() if not each.domain
    }
    if op in known.values():
        return "Start a session with another opset."
    nearest = get_close_matches(op.lower(), known, n=1)
    return f"Did you mean {known[nearest[0]]}?" if nearest else "Check its spelling."


def output_count(schema: Schema, attributes: Mapping[str, ir.Attr], asked: int | None) -> int:
    """A Dropout always has its mask, or its gradient would need a second, different draw."""
    parts = attributes.get("num_outputs")
    default = parts.as_int() if parts else 1
    count = default if asked is None else asked
    most = min(schema.max_output, MOST_OUTPUTS)
    if not isinstance(count, int | np.integer) or not 1 <= count <= most:
        raise BadInput(f"{schema.name} can't have {count!r:.80} outputs. Ask for 1 to {most}.")
    return max(int(count), 2 if schema.name == "Dropout" else schema.min_output)


def typed_attributes(schema: Schema, given: Mapping[str, Any]) -> dict[str, ir.Attr]:
    return {name: _attribute(schema, name, given[name]) for name in sorted(given)}


def identity(attributes: Mapping[str, ir.Attr]) -> tuple[Hashable, ...]:
    return tuple(
        (name, digest(a.value.numpy()) if a.type == ir.AttributeType.TENSOR else repr(a.value))
        for name, a in attributes.items()
    )


def literal(schema: Schema, position: int, given: Sequence[Any]) -> Array:
    """A number or a list takes the type of any value that the operator ties it to."""
    data = given[position]
    is_typed = hasattr(data, "dtype") and not isinstance(data, np.number)
    dtype = None if is_typed else _tied_type(schema, position, given)
    return owned(data, f"Input {position} of {schema.name}", dtype)


def _tied_type(schema: Schema, position: int, given: Sequence[Any]) -> np.dtype[Any] | None:
    if not (declared := [each.type_str for each in schema.inputs]):
        return None
    variadic = declared[-1:] * len(given)
    type_names = declared + variadic
    for other, type_name in zip(given, type_names, strict=False):
        if isinstance(other, Slot) and type_name == type_names[position]:
            if other.info is not None:
                return other.info.dtype.numpy()
            if other.array is not None:
                return other.array.dtype
    return None


def is_random(op: str, inputs: Sequence[Slot | None]) -> bool:
    if op == "Dropout" and len(inputs) > 2 and (training := inputs[2]) is not None:
        known = training.info.data if training.info else None
        return known is None or bool(known.any())
    return op in Trait.RANDOM.op_types


def checked(node: Node, inputs: Known, count: int, opset: int) -> Known:
    """The shapes of the outputs, or a BadInput if onnx objects to these inputs."""
    operator = Operator("", node.op, opset, node.attributes, (True,) * count)
    sizes_only = all(info is None or info.dtype.is_integer() for info in inputs)
    env = infer_operator(operator, inputs, fold=sizes_only and not node.mutable)
    if not any(env) and (reason := objection(operator, inputs)):
        raise _refusal(node, inputs, _ONNX_PREFIX.sub("", reason))
    if reason := shape_error(node.op, inputs, env, node.attributes):
        raise _refusal(node, inputs, reason)
    return [*env, *[None] * (count - len(env))]


def _refusal(node: Node, inputs: Known, reason: str) -> BadInput:
    operands = ", ".join(
        f"{slot.name}: {info.form}" if slot and info else "None"
        for slot, info in zip(node.inputs[:8], inputs, strict=False)
    )
    cause = reason.strip().partition("\n")[0].rstrip(". ")[:400]
    return BadInput(
        f"{node.op}({operands}) can't be evaluated: {cause}. Change its inputs or attributes."
    )


def _attribute(schema: Schema, name: str, value: Any) -> ir.Attr:
    if name not in schema.attributes:
        hints = {each.name: f"Pass it as input {at}." for at, each in enumerate(schema.inputs)}
        hint = hints.get(name) or suggestion(name, schema.attributes)
        raise BadInput(f"{schema.name} has no attribute {name[:80]!r}. {hint}")
    kind = ir.AttributeType(int(cast(SupportsInt, schema.attributes[name].type)))
    try:
        if name in _NAMES_A_TYPE and isinstance(value, str | type | np.dtype):
            value = ir.DataType.from_numpy(np.dtype(value))
        return ir.Attr(name, kind, _CONVERSIONS[kind](value))
    except (KeyError, TypeError, ValueError, OverflowError):
        raise BadInput(
            f"{schema.name}'s attribute {name} can't be {value!r:.80}. Give it as {kind.name}."
        ) from None


def _integer(value: Any) -> int:
    return int(np.int64(index(value)))


def _real(value: Any) -> float:
    if not isinstance(value, Real) and value not in ("NaN", "Infinity", "-Infinity"):
        raise TypeError
    return float(value)


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError
    return value.encode().decode()  # Refuses a lone surrogate, which no model can hold.


_CONVERSIONS: Mapping[ir.AttributeType, Callable[[Any], Any]] = {
    ir.AttributeType.INT: _integer,
    ir.AttributeType.FLOAT: _real,
    ir.AttributeType.STRING: _text,
    ir.AttributeType.INTS: lambda values: tuple(map(_integer, values)),
    ir.AttributeType.FLOATS: lambda values: tuple(map(_real, values)),
    ir.AttributeType.STRINGS: lambda values: tuple(map(_text, values)),
    ir.AttributeType.TENSOR: lambda value: ir.Tensor(
        owned(value.numpy() if isinstance(value, ir.TensorProtocol) else value, "The attribute")
    ),
}


def computed(node: Node, opset: int, seed: int) -> list[Array]:
    """The node's outputs, from the arrays that its inputs hold."""
    if node.read is not None:
        assert node.outputs[0].info is not None
        return [fitted(node.read(), node.name, node.outputs[0].info)]
    arrays = [slot.held() if slot else None for slot in node.inputs]
    if any(slot.info is None for slot in node.outputs):
        checked(node, _env(arrays), len(node.outputs), opset)
    rng = np.random.default_rng([seed, node.index, node.version]) if node.mutable else None
    try:
        results = kernels.evaluate(_as_ir_node(node), arrays, opset=opset, rng=rng)
    except MemoryError:
        raise
    except Exception as error:  # Kernels raise whatever numpy does, as for an index too large.
        raise _refusal(node, _env(arrays), str(error) or repr(error)) from error
    if not all(isinstance(each, np.ndarray) and each.dtype.kind not in "OSU" for each in results):
        raise _refusal(node, _env(arrays), "a session holds only tensors of numbers")
    return results


def _env(arrays: Sequence[Array | None]) -> Known:
    return [None if array is None else info_of(array, with_data=True) for array in arrays]


def _as_ir_node(node: Node) -> ir.Node:
    """The node as kernels take it. Its `seed` is for export: the session's decides each draw."""
    inputs = [None if slot is None else ir.Value(name=slot.name) for slot in node.inputs]
    attributes = [attribute for name, attribute in node.attributes.items() if name != "seed"]
    outputs = [ir.Value(name=slot.name) for slot in node.outputs]
    return ir.Node("", node.op, inputs, attributes, outputs=outputs, name=node.name)
