"""Rewrites that save nothing by themselves, but leave a model that the axis rules can split."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass

import onnx_ir as ir

from lowtide.graph.onnx.conversion import opset_of
from lowtide.graph.onnx.files import OnnxModel, clone_model
from lowtide.graph.onnx.operators import is_standard
from lowtide.graph.onnx.structure import FreshNames
from lowtide.graph.onnx.symbolic.dims import Undecided
from lowtide.passes.chunk.builder import Builder
from lowtide.passes.chunk.forms.attention import plain_attention
from lowtide.passes.chunk.forms.norms import written_out_norm
from lowtide.passes.chunk.forms.reshapes import without_round_trip
from lowtide.passes.chunk.forms.resizing import blended_rows
from lowtide.passes.chunk.rules.op import Blocked, Op, require
from lowtide.passes.chunk.sizes import Sizes
from lowtide.passes.editing import drop_unused


@dataclass(frozen=True)
class _Form:
    write: Callable[[Builder, Op], Mapping[ir.Value, ir.Value]]
    """Gives the values that replace the node's outputs, or raises Blocked."""
    least_share: float = 0.0
    """Of the largest tensor. A form that is slower than its operator is kept for large ones."""


_FORMS = {
    "Attention": _Form(plain_attention),
    "InstanceNormalization": _Form(written_out_norm, least_share=0.3),
    "Reshape": _Form(without_round_trip),
    "Resize": _Form(blended_rows, least_share=0.1),
}


def prepared(model: OnnxModel, sizes: Sizes) -> tuple[OnnxModel, Sizes] | None:
    """A clone with the same interface and function. None if no node has a better form.

    No guard stands around a form, so it sees only the shapes that are proven.
    """
    model, sample = clone_model(model), (sizes.inputs, sizes.traced)
    sizes = Sizes.of(model.ir, *sample, speculates=False) if sizes.has_guards else sizes.copy()
    graph, opset = model.ir.graph, opset_of(model)
    names = FreshNames(graph)
    made_bytes = {node: sum(map(sizes.activation_bytes, node.outputs)) for node in graph}
    largest_bytes, changed = max(made_bytes.values(), default=0), False
    for node, size_bytes in made_bytes.items():
        form = _FORMS.get(node.op_type)
        if form and is_standard(node) and size_bytes > form.least_share * largest_bytes:
            with suppress(Blocked, Undecided):
                build, op = Builder(opset, names, sizes), Op(node, sizes, opset)
                results = form.write(build, op)
                require(not op.assumed)
                build.splice(node, results)
                changed = True
    drop_unused(graph)
    return (model, Sizes.of(model.ir, *sample)) if changed else None
