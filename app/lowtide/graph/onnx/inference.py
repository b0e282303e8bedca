"""The shapes of one plain operator's outputs, with their contents where those can be folded."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import zip_longest
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from lowtide.contract.limits import MOST_RANK, extent
from lowtide.graph.onnx.contrib import Output, contrib_rule
from lowtide.graph.onnx.folding import OPEN_ENDS, RULES
from lowtide.graph.onnx.operators import constant_tensor
from lowtide.graph.onnx.reference import is_agreed, reference_outputs
from lowtide.graph.onnx.schemas import (
    MOST_REMEMBERED,
    Known,
    Operator,
    Signature,
    arrays_of,
    find_schema,
    inferred_by_onnx,
    is_legacy,
    node_of,
    signature_of,
)
from lowtide.graph.onnx.tensor_info import TensorInfo
from lowtide.graph.onnx.traits import Trait

MOST_FOLDED_ELEMENTS = 4096

MALFORMED = (ArithmeticError, LookupError, TypeError, ValueError)
"""What a rule raises for a node that does not fit its operator."""

_MOST_EMPTY_EXTENT = 1 << 24  # An operator on an empty array may still index its other axes.
_SIZED_BY_CONTENTS = {"Compress", "NonZero", "Unique"}
_REFERENCE_TYPES = {ir.DataType.from_numpy(np.dtype(code)) for code in "?bBhHiIqQfd"}
"""The reference would sum in 16 bits, where runtimes sum in 32."""
_RULE_TYPES = {*_REFERENCE_TYPES, ir.DataType.FLOAT16, ir.DataType.BFLOAT16}
"""numpy does not saturate or wrap narrower types as runtimes do."""


def tensor_info(tensor: ir.TensorProtocol) -> TensorInfo:
    dtype, shape = tensor.dtype, tuple(tensor.shape.numpy())
    return TensorInfo(dtype, shape, tensor.numpy() if _foldable(dtype, shape) else None)


def infer_operator(operator: Operator, inputs: Known, *, fold: bool) -> Known:
    """With `fold`, also the contents. In `inputs`, None stands only for one that is left out."""
    if not operator.domain and (rule := _DIRECT_RULES.get(operator.op_type)):
        return [rule(operator.attributes, *inputs)]
    if find_schema(operator.domain, operator.op_type, operator.version) is None:
        return _contrib_shapes(operator, inputs)
    if any(info and info.rank > MOST_RANK for info in inputs):  # Each node could double it.
        return ()
    if _has_disputed_shape(operator):
        return ()
    if not operator.domain and (fix := _OPERAND_FIXES.get(operator.op_type)):
        inputs = fix(inputs)
    outputs = inferred_by_onnx(signature_of(operator, inputs))
    if fold and not operator.domain and all(f is None or f.data is not None for f in inputs):
        return _folded(operator, inputs, outputs) or outputs
    return outputs


def _contrib_shapes(operator: Operator, inputs: Known) -> Known:
    def concrete(output: Output | None) -> TensorInfo | None:
        if output is None:
            return None
        sizes = tuple([size for size in output.shape if isinstance(size, int) and size >= 0])
        return TensorInfo(output.dtype, sizes) if len(sizes) == len(output.shape) else None

    if rule := contrib_rule(operator.domain, operator.op_type):
        with suppress(*MALFORMED):
            return list(map(concrete, rule(SizedOperator(operator, inputs))))
    return ()


@dataclass(frozen=True)
class SizedOperator:
    """An operator with its inputs in one run. Asking for a missing one raises a LookupError."""

    operator: Operator
    inputs: Known

    @property
    def positions(self) -> list[int]:
        return [position for position, info in enumerate(self.inputs) if info]

    def has(self, position: int) -> bool:
        return position < len(self.inputs) and self.inputs[position] is not None

    def attr(self, name: str, default: Any = None) -> Any:
        attribute = self.operator.attributes.get(name)
        return default if attribute is None else attribute.value

    def input(self, position: int) -> TensorInfo:
        if (info := self.inputs[position]) is None:
            raise LookupError(position)
        return info

    def dtype(self, position: int = 0) -> ir.DataType:
        return self.input(position).dtype

    def shape(self, position: int = 0) -> tuple[int, ...]:
        return self.input(position).shape

    def broadcast(self, *shapes: Sequence[Any]) -> Sequence[int]:
        columns = zip_longest(*map(reversed, shapes), fillvalue=1)
        return [next((size for size in column if size != 1), 1) for column in columns][::-1]

    def scalar_at_least(self, position: int, least: Any) -> int | None:
        data = self.input(position).data
        return None if data is None else int(max(data.item(), least))

    def shape_as(self, op_type: str, operands: int) -> Sequence[int]:
        schema = onnx.defs.get_schema(op_type)
        given = self.operator.attributes.items()
        attributes = {name: each for name, each in given if name in schema.attributes}
        standard = Operator("", op_type, schema.since_version, attributes, (True,))
        floats = [TensorInfo(ir.DataType.FLOAT, self.shape(at)) for at in range(operands)]
        return SizedOperator(standard, infer_operator(standard, floats, fold=False)).shape()


def _foldable(dtype: ir.DataType, shape: tuple[int, ...]) -> bool:
    if len(shape) > MOST_RANK or extent(shape) > _MOST_EMPTY_EXTENT:
        return False
    return math.prod(shape) <= MOST_FOLDED_ELEMENTS and dtype != ir.DataType.STRING


def _integers(values: int | tuple[int, ...]) -> TensorInfo:
    data = np.array(values, np.int64)
    return TensorInfo(ir.DataType.INT64, data.shape, data)


def _constant(attributes: Mapping[str, ir.Attr], *_: TensorInfo | None) -> TensorInfo | None:
    for name, attribute in attributes.items():
        if name in ("value_string", "value_strings"):
            return TensorInfo(ir.DataType.STRING, np.shape(attribute.value))
        if (tensor := constant_tensor(name, attribute)) is not None:
            return tensor_info(tensor)
    return None


def _shape(attributes: Mapping[str, ir.Attr], *inputs: TensorInfo | None) -> TensorInfo | None:
    bounds = {name: a.value for name, a in attributes.items() if a.type == ir.AttributeType.INT}
    if not inputs or inputs[0] is None:
        return None
    return _integers(inputs[0].shape[bounds.get("start") : bounds.get("end")])


def _size(_: Mapping[str, ir.Attr], *inputs: TensorInfo | None) -> TensorInfo | None:
    info = inputs[0] if inputs else None
    return _integers(info.elements) if info and info.elements < 1 << 63 else None


_DIRECT_RULES: Mapping[str, Callable[..., TensorInfo | None]] = {
    "Constant": _constant,
    "Shape": _shape,
    "Size": _size,
}


def _has_disputed_shape(operator: Operator) -> bool:
    """Whether onnxruntime pads the node's windows to another size than onnx infers."""
    attributes = operator.attributes
    if (padding := attributes.get("auto_pad")) is None or "SAME" not in str(padding.value):
        return False
    if operator.op_type.endswith("Pool"):
        return "dilations" in attributes and set(attributes["dilations"].value) != {1}
    return "output_padding" in attributes and any(attributes["output_padding"].value)


def _squeeze_operands(inputs: Known) -> Known:
    """An empty list of axes stands for all of size one."""
    axes = inputs[1] if len(inputs) > 1 else None
    return inputs[:1] if axes and not axes.elements else inputs


def _slice_operands(inputs: Known) -> Known:
    ends, steps = (inputs[2], inputs[4]) if len(inputs) == 5 else (None, None)
    if not (ends and steps) or ends.data is None or steps.data is None or ends.shape != steps.shape:
        return inputs
    is_open = np.isin(ends.data, OPEN_ENDS) & (steps.data < 0)
    return [*inputs[:2], replace(ends, data=np.where(is_open, -ends.data, ends.data)), *inputs[3:]]


_OPERAND_FIXES: Mapping[str, Callable[[Known], Known]] = {
    "Slice": _slice_operands,
    "Squeeze": _squeeze_operands,
}
"""Operands that onnxruntime reads otherwise than onnx, rewritten so that both read them alike."""


def _folded(operator: Operator, inputs: Known, outputs: Known) -> Known:
    """The outputs with contents, or nothing if they are large or might not be onnxruntime's."""
    op_type, first = operator.op_type, outputs[0] if outputs else None
    small = first and all(f is None or _foldable(f.dtype, f.shape) for f in outputs)
    if not small and op_type not in _SIZED_BY_CONTENTS:
        return ()
    if is_legacy(op_type, operator.attributes, operator.version):
        return ()
    dtypes = {info.dtype for info in (*inputs, *outputs) if info}
    if op_type in Trait.VIEW.op_types or (op_type in RULES and dtypes <= _RULE_TYPES):
        return _by_rule(operator, [info and info.data for info in inputs], first) if first else ()
    if dtypes <= _REFERENCE_TYPES and is_agreed("", op_type, operator.version):
        return _evaluated(signature_of(operator, inputs, lambda _: True))
    return ()


def _by_rule(operator: Operator, arrays: list[Any], output: TensorInfo) -> Known:
    try:
        if operator.op_type in Trait.VIEW.op_types:
            return [TensorInfo(output.dtype, output.shape, arrays[0].reshape(output.shape))]
        attributes = {name: attribute.value for name, attribute in operator.attributes.items()}
        data = np.empty(output.shape, output.dtype.numpy())
        data[...] = RULES[operator.op_type](attributes, *arrays)
    except (ValueError, IndexError, TypeError, ArithmeticError):
        return ()
    return [TensorInfo(output.dtype, output.shape, data)]


@lru_cache(MOST_REMEMBERED // 16)
def _evaluated(signature: Signature) -> Known:
    node = node_of(signature)
    wanted = [name for name in node.output if name]
    try:
        results = reference_outputs(node, signature.version, arrays_of(signature))
        evaluated = {
            name: tensor_info(ir.Tensor(np.asarray(result)))
            for name, result in zip(wanted, results, strict=True)
        }
    except Exception:  # The evaluator raises whatever numpy does. The shapes are still right.
        return ()
    inferred = inferred_by_onnx(signature)
    return [
        _agreed(evaluated.get(name), inferred[at] if inferred else None)
        for at, name in enumerate(node.output)
    ]


def _agreed(evaluated: TensorInfo | None, inferred: TensorInfo | None) -> TensorInfo | None:
    """Inference has the last word on type and shape."""
    if inferred is None:
        return evaluated
    if evaluated is None or evaluated.data is None or evaluated.shape != inferred.shape:
        return inferred
    return TensorInfo(inferred.dtype, inferred.shape, evaluated.data.astype(inferred.dtype.numpy()))
