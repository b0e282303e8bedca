"""Moves the weights to an aligned data file, and marks those that onnxruntime will pack."""

from dataclasses import replace

import onnx_ir as ir

from lowtide.contract.quantities import format_bytes
from lowtide.contract.runtime import runtime_release, runtime_version
from lowtide.contract.wording import counted
from lowtide.graph.onnx.conversion import opset_of
from lowtide.graph.onnx.files import OnnxModel, clone_model, weight_bytes
from lowtide.graph.onnx.operators import fixed_tensor, is_constant, is_operator
from lowtide.graph.onnx.structure import name_of
from lowtide.graph.onnx.tensor_info import TensorInfo
from lowtide.graph.onnx.traits import PACKED_INPUTS
from lowtide.graph.onnx.writer import is_external
from lowtide.passes.base import Applied, FixedPass
from lowtide.passes.edits import discard, graph_of, replacement_for
from lowtide.passes.onnx_program import OnnxProgram
from lowtide.passes.simplify.constants import Constants, deferred, proven_env
from lowtide.passes.weights.layout import WeightLayout, is_mapped

_LEAST_WORTHWHILE_BYTES = 1 << 18
"""Less saves too little to be worth a second file."""


def maps_saved_packing() -> bool:
    return runtime_release() >= (1, 26)


class External(FixedPass[OnnxProgram]):
    name = "external"

    def apply(self, program: OnnxProgram, parameters: None) -> Applied[OnnxProgram]:
        if weight_bytes(program.model) < _LEAST_WORTHWHILE_BYTES:
            return Applied(program, "The weights are too small for that to matter.", is_idle=True)
        model = replace(clone_model(program.model), external_data=True)
        _list_constants(model.ir.graph)
        folded = _fold_preparation(model)
        summary = f"Moved {format_bytes(weight_bytes(model))} of weights to model.onnx.data."
        if folded:
            summary += f" That includes {counted(folded, 'weight')} that loading used to compute."
        return Applied(replace(program.rewritten(model), weights=WeightLayout()), summary)


class Prepack(FixedPass[OnnxProgram]):
    """`runtime/ort/prepack.py` does the packing, when the model is written."""

    name = "prepack"

    def apply(self, program: OnnxProgram, parameters: None) -> Applied[OnnxProgram]:
        packed = {
            node.inputs[at]
            for node in program.model.ir.graph.all_nodes()
            for at in PACKED_INPUTS.get(node.op_type, ())
            if at < len(node.inputs) and is_mapped(node.inputs[at])
        }
        if not (program.weights and packed):
            return Applied(program, "onnxruntime packs no mapped weight.", is_idle=True)
        if not maps_saved_packing():
            reason = (
                f"onnxruntime {runtime_version()} would ignore saved packing, and keeps its packed "
                "weights on the heap. 1.26 and later map them."
            )
            return Applied(program, reason, is_idle=True)
        return Applied(
            program.rewritten(replace(program.model, is_prepacked=True)),
            f"Saved the packed copies of up to {counted(len(packed), 'weight')}. onnxruntime "
            "1.26 and later map them, on a CPU that packs as this one does. Others pack their own.",
        )


def _list_constants(graph: ir.Graph) -> None:
    """Every large Constant becomes an initializer, as the other passes for weights expect."""
    for node in [each for each in graph.all_nodes() if is_constant(each)]:
        tensor = fixed_tensor(node.outputs[0])
        if tensor is not None and is_external(tensor):
            _store(node, tensor)


def _fold_preparation(model: OnnxModel) -> int:
    """Computes now what onnxruntime would fold while loading, even if that grows the file.

    A table that is only reshaped and gathered from is left to `opaque`, which needs no copy.
    """
    graph, constants, count = model.ir.graph, Constants(model.ir), 0
    for node in list(graph.all_nodes()):
        tensors = {value: constants.tensor(value) for value in node.inputs if value}
        if None in tensors.values() or not any(map(is_mapped, tensors)) or views_a_table(node):
            continue
        env = {value: _info(tensor) for value, tensor in tensors.items() if tensor is not None}
        results = proven_env(node, env, opset_of(model))
        if len(results) == 1 and results[0]:
            tensor = deferred(node, env | {node.outputs[0]: results[0]}, constants)
            count += tensor is not None and _store(node, tensor)
    return count


def views_a_table(node: ir.Node) -> bool:
    readers = node.outputs[0].consumers() if is_operator(node, "Reshape") else ()
    return bool(readers) and all(each.op_type.startswith("Gather") for each in readers)


def _store(node: ir.Node, tensor: ir.TensorProtocol) -> bool:
    """Replaces the node by a weight, unless its result is an output."""
    if (value := node.outputs[0]).is_graph_output():
        return False
    weight, read = replacement_for(value), set(filter(None, node.inputs))
    weight.const_value = tensor
    value.replace_all_uses_with(weight)
    graph = graph_of(node)
    discard(node)
    graph.register_initializer(weight)
    for each in filter(is_mapped, read):
        if each.graph and not each.uses() and not each.is_graph_output():
            del each.graph.initializers[name_of(each)]
    return True


def _info(tensor: ir.TensorProtocol) -> TensorInfo:
    is_known = tensor.dtype != ir.DataType.STRING and not is_external(tensor)
    return TensorInfo(
        tensor.dtype, tuple(tensor.shape.numpy()), tensor.numpy() if is_known else None
    )
