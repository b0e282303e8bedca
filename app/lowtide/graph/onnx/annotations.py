"""The types and shapes that a file declares, and how they are checked and corrected.

onnxruntime fuses nodes and reuses buffers by the symbolic dimensions of inner values, and fails on
stale ones. So a model is loaded without them, and gets back those that its symbolic shapes confirm.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, starmap

import onnx
import onnx_ir as ir

from lowtide.graph.onnx.loader.expansion import bodies_within
from lowtide.graph.onnx.operators import is_operator
from lowtide.graph.onnx.structure import bodies, defaulted_inputs, name_of, real_inputs
from lowtide.graph.onnx.symbolic import Dim, SymbolicEnv, SymbolicTensor
from lowtide.graph.onnx.tensor_info import TensorInfo
from lowtide.graph.onnx.writer import without_weights

Annotations = Mapping[str, tuple[ir.DataType, ir.Shape]]


def declared_annotations(model: ir.Model) -> Annotations:
    return {
        name_of(value): (value.type.dtype, value.shape)
        for node in model.graph
        for value in node.outputs
        if isinstance(value.type, ir.TensorType) and value.shape is not None
    }


def annotate(model: ir.Model, annotations: Annotations) -> None:
    """Declares these shapes on the values that have none."""
    for node in model.graph:
        for value in node.outputs:
            if value.type is None and (found := annotations.get(name_of(value))):
                value.type, value.shape = ir.TensorType(found[0]), found[1].copy()


def borne_out(model: ir.Model, declared: Annotations, shapes: SymbolicEnv) -> Annotations:
    """The declarations that agree with the symbolic shapes.

    A dimension's name must stand for a size that an input gives it or, if no input has that name,
    for the same size everywhere.
    """
    given: defaultdict[str, set[Dim]] = defaultdict(set)
    for value in filter(shapes.__contains__, model.graph.inputs):
        for name, dim in _named(value.shape or (), shapes[value].shape):
            given[name].add(dim)
    found = {name_of(value): tensor for value, tensor in shapes.items()}
    fitting = {
        name: list(_named(shape, found[name].shape))
        for name, (dtype, shape) in declared.items()
        if name in found and _fits(dtype, shape, found[name])
    }
    meant: defaultdict[str, set[Dim]] = defaultdict(set)
    for name, dim in chain.from_iterable(fitting.values()):
        meant[name].add(dim)

    def is_right(name: str, dim: Dim) -> bool:
        return dim in given[name] if name in given else len(meant[name]) == 1

    return {name: declared[name] for name, axes in fitting.items() if all(starmap(is_right, axes))}


def _fits(dtype: ir.DataType, shape: ir.Shape, tensor: SymbolicTensor) -> bool:
    return (dtype, len(shape)) == (tensor.dtype, len(tensor.shape)) and all(
        size == dim for size, dim in zip(shape, tensor.shape, strict=True) if isinstance(size, int)
    )


def _named(shape: Iterable[int | ir.SymbolicDim], dims: Iterable[Dim]) -> Iterator[tuple[str, Dim]]:
    for size, dim in zip(shape, dims, strict=False):
        if isinstance(size, ir.SymbolicDim) and size.value:
            yield size.value, dim


def static_types(model: ir.Model) -> dict[str, onnx.TypeProto]:
    """The types and shapes that onnx infers from the file alone, as a runtime does on loading it.

    They are by name, in bodies too. Defaults are left out, or onnx would take them for constants.
    """
    proto = onnx.ModelProto.FromString(without_weights(model))
    defaults = set(map(name_of, defaulted_inputs(model)))
    weights = [each for each in proto.graph.initializer if each.name not in defaults]
    proto.graph.ClearField("initializer")
    proto.graph.initializer.extend(weights)
    with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        graph = onnx.shape_inference.infer_shapes(proto).graph
        graphs = (graph, *bodies_within(graph.node))
        return {v.name: v.type for each in graphs for v in (*each.value_info, *each.output)}
    return {}


def declare_scan_outputs(model: ir.Model) -> None:
    """Let each Loop's and Scan's body declare the shapes that onnx infers for what it stacks.

    onnxruntime refuses a Scan whose body gives a result of unknown rank. After a Loop of no trips,
    it gives the stack the shape that it inferred, with 0 for an unknown size. Without these
    declarations, a rewrite that hides a shape would change either outcome.
    """
    rows = [row for node in model.graph.all_nodes() for row in _sized_by_inference(node)]
    types = static_types(model) if rows else {}
    for row in rows:
        if (kind := types.get(name_of(row))) and kind.tensor_type.HasField("shape"):
            sizes = kind.tensor_type.shape.dim
            row.type = ir.serde.deserialize_type_proto_for_type(kind)
            row.shape = ir.Shape([d.dim_value if d.HasField("dim_value") else None for d in sizes])


def _sized_by_inference(node: ir.Node) -> list[ir.Value]:
    if not is_operator(node, "Loop", "Scan"):
        return []
    # A Loop's body takes the trip, the condition and the state, and gives the last two first.
    is_loop = node.op_type == "Loop"
    return [v for body in bodies(node) for v in body.outputs[is_loop * (len(body.inputs) - 1) :]]


def open_zero_dimensions(model: ir.Model, shapes: Mapping[str, tuple[int, ...]]) -> list[str]:
    """Makes a declared size of 0 dynamic where `shapes` has another size, and returns warnings.

    Some exporters write 0 for any size. Only a given shape tells that from an empty axis.
    """
    warnings = []
    for value in real_inputs(model):
        name, declared = name_of(value), value.shape
        if declared is None or not isinstance(value.type, ir.TensorType) or 0 not in declared.dims:
            continue
        if any(a == 0 and b for a, b in zip(declared, shapes.get(name, ()), strict=False)):
            _open_zeros(value)
            warnings.append(f"{name} was declared with a size of 0, which now stands for any size.")
        elif name not in shapes and len(real_inputs(model)) == 1:
            warnings.append(
                f"{name} is declared with a size of 0, so it is empty. If that stands for any "
                "size, give its shape with the option shapes, or send sample inputs."
            )
            return warnings
    for value in model.graph.outputs if warnings else ():
        if value.producer():
            _open_zeros(value)
    return warnings


def _open_zeros(value: ir.Value) -> None:
    if value.shape is not None:
        value.shape = ir.Shape([None if size == 0 else size for size in value.shape])


def type_outputs(model: ir.Model, inferred: Sequence[TensorInfo | None]) -> list[str]:
    """Gives each output its inferred type, and returns a warning for each that declared another."""
    warnings = []
    for value, info in zip(model.graph.outputs, inferred, strict=True):
        if info is None or value.dtype == info.dtype:
            continue
        if isinstance(value.type, ir.TensorType) and value.dtype:
            warnings.append(
                f"Output {value.name} was declared as {value.dtype.name.lower()}. It is "
                f"{info.dtype.name.lower()}, and now says so."
            )
        value.type = ir.TensorType(info.dtype)
    return warnings
