"""Switches random operators off, so that micro-batches can be compared with the whole batch."""

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.files import OnnxModel, clone_model
from lowtide.graph.onnx.operators import all_nodes, draws_numbers
from lowtide.graph.onnx.structure import FreshNames
from lowtide.passes.accumulate.batch_axis import DRAWN_ALIKE
from lowtide.passes.builder import Builder


def without_draws(model: OnnxModel) -> OnnxModel:
    """A micro-batch draws other numbers than its rows of the whole batch would."""

    def drawing(each: OnnxModel) -> list[ir.Node]:
        return [n for n in all_nodes(each.ir) if n.op_type in DRAWN_ALIKE and draws_numbers(n)]

    if not drawing(model):
        return model
    clone = clone_model(model)
    build = Builder(FreshNames(clone.ir.graph))
    for node in drawing(clone):
        if node.op_type == "Dropout":
            node.replace_input_with(2, build.emit("Constant", value=ir.tensor(np.array(False))))
            build.insert_before(node)
        else:
            dtype = node.attributes.get_int("dtype")
            node.op_type = "Cast" if dtype else "Identity"
            node.attributes.clear()
            node.attributes.update({"to": ir.AttrInt64("to", dtype)} if dtype else {})
    return clone
