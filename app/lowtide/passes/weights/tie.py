"""Stores a tied weight once. Exporters write a head as the transpose of the embedding's table.

The product then reads the table itself, through onnxruntime's FusedMatMul. Which weights are tied
is found anew in each checkpoint.
"""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from lowtide.contract.quantities import format_bytes
from lowtide.contract.wording import listing
from lowtide.graph.onnx.files import clone_model, weight_bytes
from lowtide.graph.onnx.operators import is_operator
from lowtide.graph.onnx.structure import name_of
from lowtide.graph.onnx.traits import MICROSOFT
from lowtide.passes.base import Applied, FixedPass
from lowtide.passes.edits import discard
from lowtide.passes.onnx_program import OnnxProgram
from lowtide.passes.simplify.constants import Constants

_LEAST_BYTES = 1 << 16
_BLOCK_ROWS = 1024


class Tie(FixedPass[OnnxProgram]):
    name = "tie"

    def apply(self, program: OnnxProgram, parameters: None) -> Applied[OnnxProgram]:
        model = clone_model(program.model)
        graph, tied = model.ir.graph, []
        for transposed, table in list(_transposes(graph, Constants(model.ir))):
            for node in transposed.consumers():
                node.domain, node.op_type, node.version = MICROSOFT, "FusedMatMul", None
                node.attributes.add(ir.AttrInt64("transB", 1))
                node.replace_input_with(1, table)
            if maker := transposed.producer():
                discard(maker)
            else:
                del graph.initializers[name_of(transposed)]
            tied.append(name_of(table))
        if not tied:
            return Applied(program, "No product reads the transpose of a table.", is_idle=True)
        graph.opset_imports.setdefault(MICROSOFT, 1)
        saved = format_bytes(weight_bytes(program.model) - weight_bytes(model))
        summary = f"Products read {listing(tied)} in place of a transpose. The file loses {saved}."
        return Applied(program.rewritten(model), summary)


def _transposes(graph: ir.Graph, constants: Constants) -> Iterator[tuple[ir.Value, ir.Value]]:
    """Each value that only products read, with the table that it is the transpose of."""
    matrices = {
        weight: tensor
        for weight in graph.initializers.values()
        if (tensor := constants.tensor(weight)) is not None and tensor.dtype == ir.DataType.FLOAT
        if len(tensor.shape) == 2 and tensor.nbytes >= _LEAST_BYTES
    }
    factors = list(filter(_is_only_a_factor, matrices))
    for table in (each for each in matrices if any(map(_gathers, each.consumers()))):
        for node in table.consumers():
            swaps = (
                node.attributes.get_ints("perm", (1, 0)) if is_operator(node, "Transpose") else ()
            )
            if tuple(swaps) == (1, 0) and _is_only_a_factor(node.outputs[0]):
                yield node.outputs[0], table
        for factor in [each for each in factors if _is_transpose(matrices[each], matrices[table])]:
            factors.remove(factor)
            yield factor, table


def _gathers(node: ir.Node) -> bool:
    return is_operator(node, "Gather") or node.op_type == "EmbedLayerNormalization"


def _is_only_a_factor(value: ir.Value) -> bool:
    uses = value.uses()
    is_read = bool(uses) and not value.is_graph_output()
    return is_read and all(is_operator(node, "MatMul") and at == 1 for node, at in uses)


def _is_transpose(one: ir.TensorProtocol, other: ir.TensorProtocol) -> bool:
    """Bit for bit. Matrices that differ mostly do so in the first block."""
    if one.shape.numpy() != other.shape.numpy()[::-1]:
        return False
    columns, rows = one.numpy().view(np.uint32).T, other.numpy().view(np.uint32)
    blocks = (slice(at, at + _BLOCK_ROWS) for at in range(0, len(rows), _BLOCK_ROWS))
    return all(np.array_equal(columns[block], rows[block]) for block in blocks)
