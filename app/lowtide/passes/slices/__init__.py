"""Makes a model return parts of its outputs, and compute no more than those need.

`outputs` slices each output at the end. `region` then finds the nodes of which only the slice is
read, by chunking's axis rules, and `hoist` moves the slice above them.

Precondition: no functions, opset 11 or later, and each slice names a tensor that the model makes.
Postcondition: at every input, each output is numpy's slice of what it was, under the same name.
Where numpy would raise an IndexError, the run fails.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

from lowtide.contract.slices import OutputSlice
from lowtide.graph.onnx.conversion import opset_of
from lowtide.graph.onnx.files import OnnxModel, clone_model
from lowtide.passes.edits import drop_unused
from lowtide.passes.onnx_program import SizedModel
from lowtide.passes.slices.hoist import Hoisted, hoist
from lowtide.passes.slices.outputs import SlicedOutputs

LEAST_OPSET = 11


def sliced_at_the_end(sized: SizedModel, slices: Sequence[OutputSlice]) -> SizedModel:
    model = clone_model(sized.model)
    outputs = SlicedOutputs(model.ir.graph, opset_of(model))
    for each in slices:
        outputs.slice(each, in_branches=False)
    renamed = outputs.restore_names()
    traced = {renamed.get(name, name): info for name, info in sized.traced.items()}
    return replace(sized.rewritten(model), traced=traced)


def sliced_early(sized: SizedModel, slices: Sequence[OutputSlice]) -> tuple[OnnxModel, Hoisted]:
    """It moves one axis of each output at a time, so that outputs can share what they read."""
    model, hoisted = clone_model(sized.model), Hoisted()
    drop_unused(model.ir.graph)
    outputs = SlicedOutputs(model.ir.graph, opset_of(model))
    chains = [chain for each in slices for chain in outputs.slice(each, in_branches=True)]
    for roots in zip_longest(*chains):
        hoisted += hoist(sized.rewritten(model), list(filter(None, roots)))
    outputs.restore_names()
    return model, hoisted
