"""onnx's reference implementation as a kernel: slow, on the CPU, and outside the arena."""

from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx.reference import ReferenceEvaluator

from lowtide.contract.errors import BadInput
from lowtide.graph.onnx.operators import captured
from lowtide.graph.onnx.structure import name_of
from lowtide.runtime.devices import to_device, to_host
from lowtide.runtime.kernels.call import Array, Call

_ML_DOMAIN = "ai.onnx.ml"
_EVALUATOR = "reference evaluator"


def require_standard(node: ir.Node) -> None:
    if not onnx.defs.has(node.op_type, node.domain):
        name = f"{node.domain}.{node.op_type}".lstrip(".")
        raise BadInput(
            f"{name} is not a standard ONNX operator, so lowtide can't run it. Export the model "
            "with standard operators, or run it in the runtime that defines this one."
        )


def reference_kernel(call: Call) -> list[Array]:
    """Inputs that follow the node's own are what its bodies read from outside."""
    if (call.node.domain, call.node.op_type) == (_ML_DOMAIN, "ZipMap"):
        return [_zip_map(call)]
    if _EVALUATOR not in call.memo:
        call.memo[_EVALUATOR] = _evaluator(call.node, call.opset)
    evaluator, names, wanted = call.memo[_EVALUATOR]
    feeds = {name: to_host(x) for name, x in zip(names, call.inputs, strict=True) if name}
    results = dict(zip(filter(None, wanted), evaluator.run(None, feeds), strict=True))
    return [to_device(call.xp, results.get(name)) for name in wanted]


def _zip_map(call: Call) -> Any:
    """The reference lacks it, and every classifier from scikit-learn ends in it."""
    attributes = call.node.attributes
    labels = attributes.get_strings("classlabels_strings") or attributes.get_ints(
        "classlabels_int64s", ()
    )
    rows = np.atleast_2d(to_host(call.inputs[0])).tolist()
    return [dict(zip(labels, row, strict=True)) for row in rows]


def _evaluator(node: ir.Node, opset: int) -> tuple[ReferenceEvaluator, list[str], list[str]]:
    require_standard(node)
    proto = onnx.NodeProto(op_type=node.op_type, domain=node.domain)
    proto.attribute.extend(ir.serde.serialize_attribute(a) for a in node.attributes.values())
    proto.input.extend("" if v is None else f"input:{i}" for i, v in enumerate(node.inputs))
    proto.output.extend("" if v.name == "" else f"output:{i}" for i, v in enumerate(node.outputs))
    names = [*proto.input, *map(name_of, captured(node))]
    values = [*node.inputs, *captured(node)]
    graph = onnx.helper.make_graph(
        [proto],
        "node",
        [_declared(name, value) for name, value in zip(names, values, strict=True) if name],
        [onnx.ValueInfoProto(name=name) for name in proto.output if name],
    )
    opsets = {"": opset}
    if proto.domain:
        opsets[proto.domain] = (
            onnx.defs.onnx_ml_opset_version() if proto.domain == _ML_DOMAIN else 1
        )
    return ReferenceEvaluator(graph, opsets=opsets), names, list(proto.output)


def _declared(name: str, value: ir.Value | None) -> onnx.ValueInfoProto:
    """Operators that are defined as functions expand by the types of their inputs."""
    typed = value is not None and value.type is not None
    info = ir.serde.serialize_value(value) if value and typed else onnx.ValueInfoProto()
    info.name = name
    return info
