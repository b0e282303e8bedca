"""Which values can pass from one file to another, and what the files declare them as."""

from collections.abc import Mapping
from typing import NamedTuple

import onnx
import onnx_ir as ir

from lowtide.graph.onnx.annotations import static_types
from lowtide.graph.onnx.lower import results_of
from lowtide.graph.onnx.structure import name_of
from lowtide.graph.onnx.symbolic import Dim, SymbolicEnv, prove_shapes
from lowtide.graph.onnx.tensor_info import ShapeEnv

_FED_BY_NUMPY = frozenset(
    ir.DataType[name]
    for name in """
    BOOL DOUBLE FLOAT FLOAT16 INT8 INT16 INT32 INT64 STRING UINT8 UINT16 UINT32 UINT64
    """.split()  # noqa: SIM905
)


class Declaration(NamedTuple):
    type: ir.TypeProtocol | None = None
    shape: ir.Shape | None = None


def declarations(model: ir.Model, env: ShapeEnv) -> dict[str, Declaration]:
    """For each value that a node makes and that can be fed to another model.

    A runtime refuses an input that departs from its declaration, so only what holds in every run
    is declared. ONNX wants the rank of an input, so a value whose rank may vary is left out,
    unless one of the model's own inputs has none.
    """
    proven, inferred = prove_shapes(model, env), _inferred(model)
    names = _dimension_names(model, proven)
    tensors = (value for value in model.graph.inputs if isinstance(value.type, ir.TensorType))
    needs_ranks = all(value.shape is not None for value in tensors)
    found = {}
    for value in (value for node in model.graph for value in results_of(node)):
        kind, shape = inferred.get(name_of(value), Declaration())
        if isinstance(kind, ir.SequenceType):
            shape = None
        elif tensor := proven.get(value):
            sizes = [size if isinstance(size, int) else names.get(size) for size in tensor.shape]
            kind, shape = ir.TensorType(tensor.dtype), ir.Shape(sizes)
        elif isinstance(kind, ir.TensorType) and shape is not None:
            shape = ir.Shape([None] * len(shape))
        elif value in env and not needs_ranks:
            kind, shape = ir.TensorType(env[value].dtype), None
        else:
            continue
        if kind.dtype in _FED_BY_NUMPY:
            found[name_of(value)] = Declaration(kind, shape)
    return found


def is_inside_quantized_operator(value: ir.Value) -> bool:
    """A runtime computes such a group in integers if it sees it whole, and rounds otherwise."""
    maker = value.producer()
    dequantized = maker is not None and maker.op_type == "DequantizeLinear"
    return dequantized or any(node.op_type == "QuantizeLinear" for node in value.consumers())


def _dimension_names(model: ir.Model, proven: SymbolicEnv) -> Mapping[Dim, str]:
    """A name goes to the first axis that bears it. Others of that name may have other sizes."""
    bearers: dict[str, Dim] = {}
    for value in filter(proven.__contains__, model.graph.inputs):
        for declared, size in zip(value.shape or (), proven[value].shape, strict=True):
            if not isinstance(declared, int) and declared.value:
                bearers.setdefault(str(declared.value), size)
    return {size: name for name, size in bearers.items()}


def _inferred(model: ir.Model) -> dict[str, Declaration]:
    """By onnx, which also knows sequences and calls."""
    return {
        name: Declaration(
            ir.serde.deserialize_type_proto_for_type(kind),
            ir.serde.deserialize_type_proto_for_shape(kind),
        )
        for name, kind in static_types(model).items()
        if not kind.HasField("map_type") and not _holds_maps(kind)
    }


def _holds_maps(kind: onnx.TypeProto) -> bool:
    return kind.sequence_type.elem_type.HasField("map_type")
