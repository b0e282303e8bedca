"""Refuses a node that does not fit its operator, and a Loop that can never end.

Later stages can then trust every node. Only what every runtime refuses counts as a misfit: an
unknown operator or attribute is left to the runtime.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache

import onnx
import onnx_ir as ir

from lowtide.contract.errors import BadInput
from lowtide.graph.onnx.control_flow import SCAN_WITHOUT_BATCH_OPSET
from lowtide.graph.onnx.loader.validation import INVALID_FIX
from lowtide.graph.onnx.operators import before_identities, fixed_tensor, is_operator, is_standard
from lowtide.graph.onnx.schemas import find_schema
from lowtide.graph.onnx.structure import bodies, graphs_within

_Option = onnx.defs.OpSchema.FormalParameterOption
_RARE_TYPES = (ir.AttributeType.TYPE_PROTO, ir.AttributeType.TYPE_PROTOS)


@dataclass(frozen=True)
class _Signature:
    inputs: range
    outputs: range
    attributes: Mapping[str, ir.AttributeType]
    needed_inputs: tuple[int, ...] = ()
    needed_attributes: tuple[str, ...] = ()


def check_signatures(model: ir.Model) -> None:
    calls = {key: _of_function(function) for key, function in model.functions.items()}
    for root in (model.graph, *(function.graph for function in model.functions.values())):
        opsets = {**model.opset_imports, **root.opset_imports}
        for node in _nodes(root):
            version = opsets.get(node.domain, 1)
            signature = calls.get(node.op_identifier()) or _of_operator(
                node.domain, node.op_type, version
            )
            for fault in _faults(node, signature, version, in_function=root is not model.graph):
                raise BadInput(f"{node.op_type} node {node.name} {fault}. {INVALID_FIX}")


def _nodes(root: ir.Graph) -> Iterator[ir.Node]:
    return (node for graph in graphs_within(root) for node in graph)


@cache
def _of_operator(domain: str, op_type: str, version: int) -> _Signature | None:
    if (schema := find_schema(domain, op_type, version)) is None:
        return None
    return _Signature(
        range(schema.min_input, schema.max_input + 1),
        range(schema.min_output, schema.max_output + 1),
        {name: ir.AttributeType[each.type.name] for name, each in schema.attributes.items()},  # type: ignore[attr-defined]
        tuple(at for at, each in enumerate(schema.inputs) if each.option == _Option.Single),
        tuple(name for name, each in schema.attributes.items() if each.required),
    )


def _of_function(function: ir.Function) -> _Signature:
    """An attribute has the type that the function's nodes take it as."""
    used = (each for node in _nodes(function.graph) for each in node.attributes.values())
    types = {each.ref_attr_name: each.type for each in used if each.ref_attr_name}
    return _Signature(range(len(function.inputs) + 1), range(len(function.outputs) + 1), types)


def _faults(
    node: ir.Node, signature: _Signature | None, version: int, *, in_function: bool
) -> Iterator[str]:
    for name, attribute in node.attributes.items():
        if attribute.is_ref() and not in_function:
            yield f"takes its attribute {name} from a function, but is in none"
        wanted = signature.attributes.get(name) if signature else None
        if wanted is not None and wanted != attribute.type:
            yield f"has its attribute {name} as {attribute.type.name}, not as {wanted.name}"
        is_setting = signature and is_standard(node) and node.op_type != "Constant"
        if is_setting and isinstance(attribute.value, bytes):
            yield f"has an attribute {name} that is not UTF-8 text"
    if node.device_configurations or any(a.type in _RARE_TYPES for a in node.attributes.values()):
        try:
            ir.serde.serialize_node(node)
        except ir.serde.SerdeError:
            yield "has an incomplete type or device configuration"
    if signature:
        yield from _misfits(node, signature)
        if is_standard(node) and bodies(node):
            yield from _body_misfits(node, version)


def _misfits(node: ir.Node, signature: _Signature) -> Iterator[str]:
    if len(node.inputs) not in signature.inputs:
        yield f"can't have {len(node.inputs)} inputs"
    if len(node.outputs) not in signature.outputs:
        yield f"can't have {len(node.outputs)} outputs"
    for at in signature.needed_inputs:
        if at >= len(node.inputs) or node.inputs[at] is None:
            yield f"lacks its input {at}"
    for name in signature.needed_attributes:
        if name not in node.attributes:
            yield f"lacks its attribute {name}"


def _body_misfits(node: ir.Node, version: int) -> Iterator[str]:
    """A Loop's body has one more output, its condition. An early Scan has one more input."""
    inputs, outputs = len(node.inputs), len(node.outputs)
    wanted = {
        "If": (0, outputs),
        "Loop": (inputs, outputs + 1),
        "Scan": (inputs - (version < SCAN_WITHOUT_BATCH_OPSET), outputs),
    }.get(node.op_type)
    for body in bodies(node):
        found = sum(not value.is_initializer() for value in body.inputs), len(body.outputs)
        if wanted and wanted not in (found, (len(body.inputs), found[1])):
            yield (
                f"needs a body with {wanted[0]} inputs and {wanted[1]} outputs, "
                f"and has one with {found[0]} and {found[1]}"
            )


def refuse_endless_loops(graph: ir.Graph) -> None:
    """Only among the graph's own nodes: a loop in a body may never be reached."""
    for node in graph:
        if is_operator(node, "Loop") and _never_ends(node):
            raise BadInput(
                f"Loop {node.name} never ends: it has no trip count, and its condition is always "
                "true. Give it a trip count, or a condition that its body changes."
            )


def _never_ends(loop: ir.Node) -> bool:
    most_trips, first_condition, *_ = (*loop.inputs, None, None)
    if most_trips is not None or not (first_condition is None or _is_true(first_condition)):
        return False
    return any(_stays_true(body) for body in bodies(loop) if body.outputs)


def _stays_true(body: ir.Graph) -> bool:
    condition = before_identities(body.outputs[0])
    return condition in body.inputs[1:2] or _is_true(condition)


def _is_true(value: ir.Value) -> bool:
    tensor = fixed_tensor(before_identities(value))
    return tensor is not None and tensor.dtype == ir.DataType.BOOL and bool(tensor.numpy().all())
