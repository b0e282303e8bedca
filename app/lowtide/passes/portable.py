"""Lowers what other passes wrote to forms that other runtimes take too. It comes last.

| Written | Lowered to | The price in onnxruntime |
| --- | --- | --- |
| A Scan that captures values, which OpenVINO refuses | A Loop | Its result is held twice. |
| The empty sequence of `release`, likewise | A tiny product in each body | None |
| The FusedMatMul of `tie` | A Transpose and a MatMul | One more copy while loading, unless hidden |
| A Conv that only bodies read, which crashes onnxruntime 1.18 | The same, and a Size | None |
| One attention bias for all heads, which that release refuses | One for each | A larger piece |
| A body's weight in the data file, which onnxruntime-web refuses | An inline one | No mapping |

Postcondition: the same interface and function.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.control_flow import is_loop, roles
from lowtide.graph.onnx.conversion import opset_of
from lowtide.graph.onnx.files import OnnxModel, clone_model
from lowtide.graph.onnx.operators import all_nodes, captured, is_operator
from lowtide.graph.onnx.structure import FreshNames, bodies, graphs_within
from lowtide.graph.onnx.traits import MICROSOFT
from lowtide.graph.onnx.weights import tensors_of
from lowtide.graph.onnx.writer import MOST_INLINE_BYTES
from lowtide.passes.builder import TermBuilder
from lowtide.passes.captures import opaque_zero
from lowtide.passes.edits import discard, graph_of

_BIAS = 5
"""Among the inputs of MultiHeadAttention."""

_UNSHARED_ENTRIES = 16
"""onnxruntime merges equal weights of up to 8 entries."""


def lowered(model: OnnxModel) -> OnnxModel:
    """The model itself, if it has nothing to lower."""
    clone = clone_model(model)
    build = TermBuilder(FreshNames(clone.ir.graph), opset_of(clone), prefix="portable/")
    rules = [(node, _RULES.get((node.domain, node.op_type))) for node in clone.ir.graph.all_nodes()]
    changes = [rule(build.nested(), node) for node, rule in rules if rule]
    if any(changes) and all(node.domain != MICROSOFT for node in all_nodes(clone.ir)):
        clone.ir.opset_imports.pop(MICROSOFT, None)
    return _with_bodies_inline(clone if any(changes) else model)


def _with_bodies_inline(model: OnnxModel) -> OnnxModel:
    """Unless protobuf has no room for them, and then neither has a browser."""
    sizes = [each.nbytes for body in model.ir.graph.subgraphs() for each in tensors_of(body)]
    if max(sizes, default=0) <= model.inner_bytes or sum(sizes) > MOST_INLINE_BYTES // 2:
        return model
    return replace(model, inner_bytes=max(sizes))


def _scan(build: TermBuilder, node: ir.Node) -> bool:
    """Only a Scan with default axes and directions, as chunking writes."""
    if not (is_loop(node) and captured(node)) or len(node.attributes) > 2:
        return False
    [body] = bodies(node)
    parts, inner = roles(node, body), build.nested()
    trip = ir.val(build.names.like("trip"), ir.DataType.INT64, [])
    going = ir.val(build.names.like("going"), ir.DataType.BOOL, [])
    body.inputs.clear()
    body.inputs.extend([trip, going, *parts.carried])
    for window, scanned in zip(parts.slices, parts.every_trip, strict=True):
        row = inner.emit("Gather", scanned, trip)
        row.name, row.type, row.shape = window.name, window.type, window.shape
        window.replace_all_uses_with(row, replace_graph_outputs=True)
    again = inner.emit("Identity", going)
    again.type, again.shape = going.type, going.shape
    inner.insert_before(body[0])
    body.outputs.insert(0, again)

    shape = build.emit("Shape", parts.every_trip[0])
    trips = build.emit("Gather", shape, build.constant(np.array(0, np.int64)))
    inputs = [trips, build.constant(np.array(True)), *node.inputs[: len(parts.carried)]]
    build.insert_before(node)
    node.op_type, node.version = "Loop", None
    del node.attributes["num_scan_inputs"]
    node.resize_inputs(len(inputs))
    for position, value in enumerate(inputs):
        node.replace_input_with(position, value)
    return True


def _empty_sequence(build: TermBuilder, node: ir.Node) -> bool:
    """Turns off the memory pattern of each body that reads it in another way.

    onnxruntime frees a matrix once it has packed it. To a body that captures that matrix, it is
    then no tensor either. That works only if it belongs to the graph just around the body.
    """
    [sequence], graph = node.outputs, graph_of(node)
    readers = sequence.consumers()
    around = {body: g for g in graphs_within(graph) for each in g for body in bodies(each)}
    if sequence.is_graph_output() or not all(_is_idle(it) and it.graph in around for it in readers):
        return False
    factor = opaque_zero(build).reshaped([1, 1]).cast(ir.DataType.FLOAT)
    build.insert_before(node)
    for reader in readers:
        zeros = ir.tensor(np.zeros((1, _UNSHARED_ENTRIES), np.float32))
        matrix = ir.val(build.names.like("portable/matrix"), const_value=zeros)
        around[graph_of(reader)].register_initializer(matrix)
        build.emit("MatMul", factor.value, matrix)
        build.insert_before(reader)
        discard(reader)
    discard(node)
    return True


def _is_idle(reader: ir.Node) -> bool:
    length = reader.outputs[0]
    return is_operator(reader, "SequenceLength") and not (length.uses() or length.is_graph_output())


def _fused_product(build: TermBuilder, node: ir.Node) -> bool:
    """onnxruntime fuses the two again, unless it can fold the Transpose."""
    settings = {name: each.value for name, each in node.attributes.items()}
    if settings != {"transB": 1} or not (table := node.inputs[1]) or len(table.shape or ()) != 2:
        return False
    node.replace_input_with(1, build.emit("Transpose", table, perm=[1, 0]))
    build.insert_before(node)
    node.domain, node.op_type, node.version = "", "MatMul", None
    node.attributes.clear()
    return True


def _convolution(build: TermBuilder, node: ir.Node) -> bool:
    """Its fusions look only at a Conv with one reader, so it gets a second that is not folded."""
    result = node.outputs[0]
    readers = result.consumers()
    if not readers or any(reader.graph is node.graph for reader in readers):
        return False
    build.emit("Size", result)
    node.append(build.taken())
    return True


def _attention(build: TermBuilder, node: ir.Node) -> bool:
    """Chunking selects one causal bias for all heads. onnxruntime 1.18 wants one for each."""
    bias = node.inputs[_BIAS] if len(node.inputs) > _BIAS else None
    maker = bias and bias.producer()
    while maker and is_operator(maker, "Reshape", "Slice"):
        maker = maker.inputs[0] and maker.inputs[0].producer()
    if not (maker and is_operator(maker, "Where")):
        return False
    shape = build.constant(np.array([1, node.attributes.get_int("num_heads"), 1, 1], np.int64))
    node.replace_input_with(_BIAS, build.emit("Expand", bias, shape))
    build.insert_before(node)
    return True


_RULES: Mapping[tuple[str, str], Callable[[TermBuilder, ir.Node], bool]] = {
    ("", "Conv"): _convolution,
    ("", "Scan"): _scan,
    ("", "SequenceEmpty"): _empty_sequence,
    (MICROSOFT, "FusedMatMul"): _fused_product,
    (MICROSOFT, "MultiHeadAttention"): _attention,
}
"""Each rewrites a node in place, and tells whether it did."""
