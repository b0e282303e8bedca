"""Finds the values whose magnitude fp16 can't hold."""

import math
from collections.abc import Iterator, Mapping

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.conversion import opset_of
from lowtide.graph.onnx.facts import Array, Facts
from lowtide.graph.onnx.files import OnnxModel, clone_model
from lowtide.graph.onnx.fresh import FreshNames
from lowtide.graph.onnx.operators import is_operator
from lowtide.graph.onnx.structure import bodies, name_of
from lowtide.passes.precision.operators import is_full
from lowtide.passes.terms import Term, Writer

LARGEST = float(np.finfo(np.float16).max)
SMALLEST = float(np.finfo(np.float16).smallest_normal)

_HEADROOM = 4
"""Other inputs give other magnitudes than the sample."""

_BLOCK_ELEMENTS = 1 << 20


def blocks(tensor: ir.TensorProtocol) -> Iterator[Array]:
    flat = tensor.numpy().reshape(-1)
    return (flat[at : at + _BLOCK_ELEMENTS] for at in range(0, flat.size, _BLOCK_ELEMENTS))


def magnitude(tensor: ir.TensorProtocol) -> float:
    """The largest finite one, since fp16 has infinities too."""
    each = (np.abs(block).max(initial=0, where=np.isfinite(block)) for block in blocks(tensor))
    return float(max(each, default=0))


def misfits(magnitudes: Mapping[str, Array]) -> set[str]:
    largest = {name: float(np.max(seen, initial=0)) for name, seen in magnitudes.items()}
    return {
        name
        for name, size in largest.items()
        if 0 < size < SMALLEST * _HEADROOM or LARGEST / _HEADROOM < size < math.inf
    }


def with_magnitudes(model: OnnxModel, facts: Facts) -> tuple[OnnxModel, list[str]]:
    """A clone whose outputs are the largest magnitudes of the fp32 values that are named."""
    wanted = {name_of(value) for value in facts if is_full(value, facts)}
    probed = clone_model(model)
    graph = probed.ir.graph
    found = _probes(graph, wanted, opset_of(model), FreshNames(graph))
    graph.outputs[:] = list(found.values())
    return probed, list(found)


def _probes(
    graph: ir.Graph, wanted: set[str], opset: int, names: FreshNames
) -> dict[str, ir.Value]:
    """onnxruntime serves the last listed leaf first. A probe that waited would keep its tensor."""
    values = {name_of(value): value for value in graph.inputs if name_of(value) in wanted}
    for node in list(graph):
        if node.op_type != "Constant":
            values |= {name_of(value): value for value in node.outputs if name_of(value) in wanted}
        if is_operator(node, "If", "Loop", "Scan"):
            values |= _handed_out(node, wanted, opset, names)
    writer, found = Writer(opset, names, stem="probe"), {}
    for name, value in reversed(values.items()):
        size = Term(value, ir.DataType.FLOAT, writer).op("Abs").op("ReduceMax", keepdims=0).value
        size.type = ir.TensorType(ir.DataType.FLOAT)
        found[name] = size
    graph.extend(writer.nodes)
    return found


def _handed_out(
    node: ir.Node, wanted: set[str], opset: int, names: FreshNames
) -> dict[str, ir.Value]:
    """A body's magnitudes as further outputs. A branch gives 0 for those of the other."""
    if {"scan_output_axes", "scan_output_directions"} & node.attributes.keys():
        return {}
    found = {body: _probes(body, wanted, opset, names) for body in bodies(node)}
    probed = [name for own in found.values() for name in own]
    for body, own in found.items():
        for name in probed:
            writer = Writer(opset, names, stem="probe")
            body.outputs.append(own.get(name) or writer.term(0.0, ir.DataType.FLOAT).value)
            body.extend(writer.nodes)
    first = len(node.outputs)
    node.resize_outputs(first + len(probed))
    for value in node.outputs[first:]:
        value.name = names.like("probe")
    return dict(zip(probed, node.outputs[first:], strict=True))
