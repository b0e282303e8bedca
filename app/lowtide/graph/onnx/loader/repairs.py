"""Rewrites, with the same meaning, what exporters write and onnx-ir or onnxruntime can't load."""

import math

import numpy as np
import onnx
from onnx import AttributeProto, numpy_helper

from lowtide.contract.errors import BadInput
from lowtide.contract.quantities import format_bytes
from lowtide.contract.wording import counted
from lowtide.graph.onnx.loader.expansion import bodies_within
from lowtide.graph.onnx.loader.validation import INVALID_FIX

_MOST_DENSE_BYTES = 1 << 30
_TYPE_OF_FIELD = {
    "f": AttributeProto.FLOAT,
    "i": AttributeProto.INT,
    "s": AttributeProto.STRING,
    "t": AttributeProto.TENSOR,
    "g": AttributeProto.GRAPH,
    "floats": AttributeProto.FLOATS,
    "ints": AttributeProto.INTS,
    "strings": AttributeProto.STRINGS,
}


def repair(model: onnx.ModelProto) -> list[str]:
    """Gives a warning for each change that the user could notice."""
    for imports in (model.opset_import, *(each.opset_import for each in model.functions)):
        for entry in imports:
            if entry.domain == "ai.onnx":
                entry.domain = ""
    in_functions = [node for function in model.functions for node in function.node]
    graphs = [model.graph, *bodies_within([*model.graph.node, *in_functions])]
    nodes = [*in_functions, *(node for graph in graphs for node in graph.node)]
    for node in nodes:
        _type_attributes(node)
    for graph in graphs:
        _drop_repeated_weights(graph)
    for body in graphs[1:]:
        _return_own_values(body)
    _declare_like_inputs(model.graph)
    return _densify(graphs, nodes)


def _type_attributes(node: onnx.NodeProto) -> None:
    """The first exporters left the type to be told from the field that is set."""
    for attribute in node.attribute:
        if not attribute.type and not attribute.ref_attr_name:
            types = (_TYPE_OF_FIELD.get(field.name) for field, _ in attribute.ListFields())
            attribute.type = next(filter(None, types), AttributeProto.UNDEFINED)


def _drop_repeated_weights(graph: onnx.GraphProto) -> None:
    """The last of a name counts, as in onnxruntime."""
    last = {tensor.name: at for at, tensor in enumerate(graph.initializer)}
    for at in sorted(set(range(len(graph.initializer))) - set(last.values()), reverse=True):
        del graph.initializer[at]


def _return_own_values(body: onnx.GraphProto) -> None:
    """A body may read an outer value, but needs a node of its own to return it."""
    own = {name for node in body.node for name in node.output}
    own.update((each.name for each in body.input), (each.name for each in body.initializer))
    own.update(each.values.name for each in body.sparse_initializer)
    for at, output in enumerate(body.output):
        if output.name and output.name not in own:
            name = f"{output.name}:returned.{at}"
            body.node.add(op_type="Identity", input=[output.name], output=[name])
            output.name = name


def _declare_like_inputs(graph: onnx.GraphProto) -> None:
    """An input that is also an output is one value, whose last declaration would win."""
    types = {value.name: value.type for value in graph.input}
    for value in graph.output:
        if value.name in types:
            value.type.CopyFrom(types[value.name])


def _densify(graphs: list[onnx.GraphProto], nodes: list[onnx.NodeProto]) -> list[str]:
    constants = (node for node in nodes if node.op_type == "Constant")
    attributes = [a for node in constants for a in node.attribute if a.HasField("sparse_tensor")]
    sparse = [each for graph in graphs for each in graph.sparse_initializer]
    sparse += (attribute.sparse_tensor for attribute in attributes)
    if not sparse:
        return []
    if (dense_bytes := sum(map(_dense_bytes, sparse))) > _MOST_DENSE_BYTES:
        raise BadInput(
            f"The model's sparse weights stand for more than the limit of "
            f"{format_bytes(_MOST_DENSE_BYTES)}. Export it with dense weights."
        )
    for graph in graphs:
        graph.initializer.extend(map(_dense, graph.sparse_initializer))
        del graph.sparse_initializer[:]
    for attribute in attributes:
        attribute.CopyFrom(onnx.helper.make_attribute("value", _dense(attribute.sparse_tensor)))
    return [
        f"Made {counted(len(sparse), 'sparse weight')} dense, as onnxruntime does when it loads "
        f"the model. That is {format_bytes(dense_bytes)}."
    ]


def _dense_bytes(sparse: onnx.SparseTensorProto) -> int:
    if not sparse.HasField("values"):
        raise BadInput(f"A sparse weight has no values. {INVALID_FIX}")
    item_bytes = onnx.helper.tensor_dtype_to_np_dtype(sparse.values.data_type).itemsize
    return abs(math.prod(sparse.dims)) * item_bytes


def _dense(sparse: onnx.SparseTensorProto) -> onnx.TensorProto:
    """An index is a place in the flat tensor, or a row of coordinates."""
    try:
        values, places = map(numpy_helper.to_array, (sparse.values, sparse.indices))
        dense = np.full(sparse.dims, "" if values.dtype == object else 0, values.dtype)
        if places.ndim == 1:
            places = np.stack(np.unravel_index(places, dense.shape), axis=1)
        dense.flat[np.ravel_multi_index(tuple(places.T), dense.shape)] = values.reshape(len(places))
    except (ValueError, TypeError):
        raise BadInput(
            f"The sparse weight {sparse.values.name} has indices that don't fit its shape and "
            f"values. {INVALID_FIX}"
        ) from None
    return numpy_helper.from_array(dense, sparse.values.name)
