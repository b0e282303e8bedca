"""Which values can pass from one file to another, and what the files declare them as."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import onnx
import onnx_ir as ir

from lowtide.graph.onnx.facts import Fact, Facts
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.lower import results_of
from lowtide.graph.onnx.resizing import grown_sizes, other_sizes
from lowtide.graph.onnx.shapes import infer_facts
from lowtide.graph.onnx.sizes import is_dynamic
from lowtide.graph.onnx.structure import name_of, real_inputs
from lowtide.graph.onnx.writing import without_weights

_FED_BY_NUMPY = frozenset(
    ir.DataType[name]
    for name in """
    BOOL DOUBLE FLOAT FLOAT16 INT8 INT16 INT32 INT64 STRING UINT8 UINT16 UINT32 UINT64
    """.split()  # noqa: SIM905
)


class Declaration(NamedTuple):
    type: ir.TypeProtocol | None = None
    shape: ir.Shape | None = None


def declarations(
    model: OnnxModel, inputs: Mapping[str, Fact], facts: Facts, *, sized_by_data: bool
) -> dict[str, Declaration]:
    """For each value that a node makes and that can be fed to another model.

    Where shapes vary, a dimension is declared only if onnx infers it without knowing the sample.
    """
    is_fixed = not sized_by_data and not is_dynamic(model)
    probes = [facts, *(infer_facts(model.ir, sizes) for sizes in _other_inputs(model, inputs))]
    inferred = _inferred(model.ir)
    symbols = {each for value in real_inputs(model.ir) for each in value.shape or ()}
    found = {}
    for value in (value for node in model.ir.graph for value in results_of(node)):
        seen = [probe[value] for probe in probes if value in probe]
        if is_fixed and seen:
            declaration = Declaration(ir.TensorType(seen[0].dtype), ir.Shape(seen[0].shape))
        else:
            declaration = _at_any_size(inferred.get(name_of(value), Declaration()), seen, symbols)
        if declaration.type is not None and declaration.type.dtype in _FED_BY_NUMPY:
            found[name_of(value)] = declaration
    return found


def is_inside_quantized_operator(value: ir.Value) -> bool:
    """A runtime computes such a group in integers if it sees it whole, and rounds otherwise."""
    maker = value.producer()
    dequantized = maker is not None and maker.op_type == "DequantizeLinear"
    return dequantized or any(node.op_type == "QuantizeLinear" for node in value.consumers())


def _other_inputs(model: OnnxModel, inputs: Mapping[str, Fact]) -> list[Mapping[str, Fact]]:
    """Every dynamic dimension is 1 in some of the probes and longer in others."""
    if not is_dynamic(model):
        return []
    return [*other_sizes(model, inputs)[:2], *grown_sizes(model, inputs)]


def _inferred(model: ir.Model) -> dict[str, Declaration]:
    with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        graph = onnx.shape_inference.infer_shapes(without_weights(model)).graph
        return {
            each.name: Declaration(
                ir.serde.deserialize_type_proto_for_type(each.type),
                ir.serde.deserialize_type_proto_for_shape(each.type),
            )
            for each in (*graph.value_info, *graph.output)
            if not each.type.HasField("map_type") and not _holds_maps(each.type)
        }
    return {}


def _holds_maps(kind: onnx.TypeProto) -> bool:
    return kind.sequence_type.elem_type.HasField("map_type")


def _at_any_size(
    inferred: Declaration, seen: Sequence[Fact], symbols: set[int | ir.SymbolicDim]
) -> Declaration:
    """ONNX wants the rank of a model's tensors, so one whose rank may vary gets no type."""
    if isinstance(inferred.type, ir.SequenceType):
        return Declaration(inferred.type)
    ranks = {fact.rank for fact in seen}
    if not ranks and inferred.shape is not None:
        ranks = {len(inferred.shape)}
    kind = ir.TensorType(seen[0].dtype) if seen else inferred.type
    if len(ranks) != 1 or not isinstance(kind, ir.TensorType):
        return Declaration()
    (rank,) = ranks
    if inferred.shape is None or len(inferred.shape) != rank:
        return Declaration(kind, ir.Shape([None] * rank))

    def holds(axis: int, length: int | ir.SymbolicDim) -> bool:
        if isinstance(length, int):
            return all(fact.shape[axis] == length for fact in seen)
        return length in symbols

    lengths = [each if holds(axis, each) else None for axis, each in enumerate(inferred.shape)]
    return Declaration(kind, ir.Shape(lengths))
