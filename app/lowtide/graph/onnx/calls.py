"""What a call of a local function stands for, at the sizes of that one call."""

from collections.abc import Iterable
from dataclasses import dataclass

import onnx_ir as ir

from lowtide.graph.onnx.conversion import NotConvertible, inlined
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.operators import is_elementwise, reads, with_nested
from lowtide.graph.onnx.shapes import infer_shapes
from lowtide.graph.onnx.structure import bodies, copy_node, name_of
from lowtide.graph.onnx.tensor_info import ShapeEnv, TensorInfo


@dataclass(frozen=True)
class Expansion:
    """A call as a model of its own, with no function left in it."""

    model: OnnxModel
    env: ShapeEnv


def runs_in_tiles(nodes: Iterable[ir.Node], results: Iterable[ir.Value], env: ShapeEnv) -> bool:
    """Whether one sweep over the results can do the nodes' work, and store no value between them.

    Every value that leads to a result then broadcasts to the results' one shape.
    """
    shapes = {env[value].shape if value in env else None for value in results}
    return len(shapes) == 1 and None not in shapes and all(map(is_elementwise, nodes))


def expanded(model: OnnxModel, node: ir.Node, env: ShapeEnv) -> Expansion | None:
    """None for a node that is no call, or whose function can't be inlined."""
    if node.op_identifier() not in model.ir.functions or bodies(node):
        return None
    arguments = {value: _argument(value, env.get(value)) for value in reads(node)}
    given = [None if value is None else arguments[value] for value in node.inputs]
    call = copy_node(node, given, [ir.Value(name=v.name) for v in node.outputs], node.name)
    graph = ir.Graph(
        [value for value in arguments.values() if value.const_value is None],
        [made for made, value in zip(call.outputs, node.outputs, strict=True) if value.name],
        nodes=[call],
        initializers=[value for value in arguments.values() if value.const_value is not None],
        opset_imports=dict(model.ir.opset_imports),
    )
    functions = called_functions(model.ir, [node])
    alone = ir.Model(graph, ir_version=model.ir.ir_version, functions=functions)
    try:
        flat = inlined(OnnxModel(alone))
    except NotConvertible:
        return None
    flat.ir.functions.clear()
    inputs = {name_of(value): env[value] for value in arguments if value in env}
    return Expansion(flat, infer_shapes(flat.ir, inputs))


def _argument(value: ir.Value, info: TensorInfo | None) -> ir.Value:
    """Known contents come along as a weight, because shapes inside may follow from them."""
    if info is None or info.data is None:
        return ir.Value(name=value.name)
    return ir.Value(name=value.name, const_value=ir.Tensor(info.data, info.dtype))


def called_functions(model: ir.Model, nodes: Iterable[ir.Node]) -> list[ir.Function]:
    """Those that the nodes call, also from their bodies and through other functions."""
    found: dict[ir.OperatorIdentifier, ir.Function] = {}
    pending = [inner for node in nodes for inner in with_nested(node)]
    while pending:
        identifier = pending.pop().op_identifier()
        if identifier in model.functions and identifier not in found:
            found[identifier] = model.functions[identifier]
            pending += found[identifier].all_nodes()
    return list(found.values())
