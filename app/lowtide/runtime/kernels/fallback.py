"""Runs a node that no kernel covers, on the CPU and outside the arena.

onnxruntime runs it alone. If onnxruntime lacks it, it goes to onnx's reference implementation where
that can be trusted, or to the nodes by which the standard defines it. Anything else is refused.
"""

from contextlib import suppress
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from lowtide.contract.errors import BadInput
from lowtide.graph.onnx.operators import captured, is_operator
from lowtide.graph.onnx.reference import (
    definition_of,
    is_agreed,
    reference_outputs,
    single_node_model,
)
from lowtide.graph.onnx.schemas import BROADCASTING_OPSET, find_schema, same_meaning
from lowtide.graph.onnx.structure import bodies, name_of
from lowtide.runtime import kernels
from lowtide.runtime.devices import to_device, to_host
from lowtide.runtime.kernels.call import Array, Call
from lowtide.runtime.ort.failures import RunFailed, Unsupported
from lowtide.runtime.ort.session import loadable_opset, run_in_shared_process

_Feeds = dict[str, Any]
_BATCH_FIRST_INPUTS = ("input:0", "input:5", "input:6")
"""Of RNN, GRU and LSTM: the sequence and the initial states."""


def fallback_kernel(call: Call) -> list[Array]:
    """Inputs that follow the node's own are what its bodies read from outside."""
    node = call.node
    if (node.domain, node.op_type) == ("ai.onnx.ml", "ZipMap"):
        return [_zip_map(call)]
    if is_operator(node, "SequenceMap") and not call.inputs[0]:  # No item tells their type.
        return [[] for _ in node.outputs]
    proto = _serialized(node)
    names = [*proto.input, *map(name_of, captured(node))]
    feeds = {name: _fed(x) for name, x in zip(names, call.inputs, strict=True) if name}
    opset = _oldest_opset(node, call.opset)
    is_batch_first = is_operator(node, "GRU", "LSTM", "RNN") and call.attr("layout")
    results = iter((_batch_first if is_batch_first else _outputs)(proto, opset, feeds))
    return [to_device(call.xp, next(results)) if name else None for name in proto.output]


def _outputs(node: onnx.NodeProto, opset: int, feeds: _Feeds) -> list[Any]:
    """Those that the node names."""
    try:
        return run_in_shared_process(single_node_model(node, opset, feeds), feeds)
    except Unsupported:
        if not onnx.defs.has(node.op_type, node.domain):
            name = f"{node.domain}.{node.op_type}".lstrip(".")
            raise BadInput(
                f"{name} is not a standard ONNX operator, and onnxruntime can't run it either. "
                "Export the model with standard operators, or run it in the runtime that defines "
                "this one."
            ) from None
    if not node.domain and same_meaning(node.op_type, opset - 1, opset):
        with suppress(RunFailed):  # The version before may not admit these types.
            return run_in_shared_process(single_node_model(node, opset - 1, feeds), feeds)
    if is_agreed(node.domain, node.op_type, opset):
        return reference_outputs(node, opset, feeds)
    if definition := definition_of(node, opset, feeds):
        return _interpreted(definition, feeds)
    types = dict.fromkeys(x.dtype.name for x in feeds.values() if not isinstance(x, list))
    raise BadInput(
        f"Neither lowtide nor onnxruntime has a kernel for {node.op_type} as it is from opset "
        f"{opset} on, with these attributes and inputs ({', '.join(types) or 'none'}). Export the "
        "model without it, or with another opset or type."
    )


def _zip_map(call: Call) -> list[dict[Any, float]]:
    """Its maps keep the order of the labels, which onnxruntime's would lose."""
    labels = call.attr("classlabels_strings") or call.attr("classlabels_int64s", ())
    rows = np.atleast_2d(to_host(call.operand(0))).tolist()
    return [dict(zip(labels, row, strict=True)) for row in rows]


def _batch_first(node: onnx.NodeProto, opset: int, feeds: _Feeds) -> list[Any]:
    """onnxruntime's recurrent operators take time as the first axis only."""
    node.attribute.remove(next(each for each in node.attribute if each.name == "layout"))
    swapped = {name: feeds[name].swapaxes(0, 1) for name in _BATCH_FIRST_INPUTS if name in feeds}
    return [np.moveaxis(y, -2, 0) for y in _outputs(node, opset, feeds | swapped)]


def _interpreted(model: ir.Model, feeds: _Feeds) -> list[Any]:
    graph, opset = model.graph, model.opset_imports[""]
    values: dict[ir.Value | None, Any] = {value: feeds[name_of(value)] for value in graph.inputs}
    for node in graph:
        inputs = [values.get(value) for value in node.inputs]
        values.update(zip(node.outputs, kernels.evaluate(node, inputs, opset=opset), strict=False))
    return [values[value] for value in graph.outputs]


def _oldest_opset(node: ir.Node, opset: int) -> int:
    """That of the node's own version, as onnxruntime may not load the model's."""
    schema = find_schema(node.domain, node.op_type, opset)
    if schema is None or bodies(node):
        return opset if node.domain else loadable_opset(opset)
    since = schema.since_version
    return since if node.domain else max(since, min(opset, BROADCASTING_OPSET))


def _serialized(node: ir.Node) -> onnx.NodeProto:
    """With names that go by position, so that like nodes share a session."""
    proto = onnx.NodeProto(op_type=node.op_type, domain=node.domain)
    proto.attribute.extend(ir.serde.serialize_attribute(a) for a in node.attributes.values())
    proto.input.extend("" if v is None else f"input:{i}" for i, v in enumerate(node.inputs))
    proto.output.extend("" if v.name == "" else f"output:{i}" for i, v in enumerate(node.outputs))
    if node.op_type == "StringNormalizer" and "locale" not in node.attributes:
        # onnxruntime would ask for en_US, which a container seldom has.
        proto.attribute.append(onnx.helper.make_attribute("locale", "C.UTF-8"))
    return proto


def _fed(value: Any) -> Any:
    value = to_host(value)
    return value if isinstance(value, list) else np.asarray(value)
