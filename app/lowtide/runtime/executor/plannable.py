"""The same model, in a form in which more of its values can be given a place."""

import onnx_ir as ir

from lowtide.contract.errors import BadInput
from lowtide.graph.onnx.conversion import NotConvertible, inlined
from lowtide.graph.onnx.files import OnnxModel, clone_model
from lowtide.graph.onnx.operators import KERNEL_DOMAIN, is_operator
from lowtide.graph.onnx.structure import bodies


def plannable(model: OnnxModel) -> OnnxModel:
    try:
        flat = inlined(model, lambda function: function.domain != KERNEL_DOMAIN)
    except NotConvertible as cause:
        raise BadInput(f"The model can't be run. {cause}. Export it without them.") from None
    copy = clone_model(model) if flat is model else flat
    for node in copy.ir.graph:
        if is_operator(node, "Loop"):
            _bypass_unchanged(node)
    return copy


def _bypass_unchanged(loop: ir.Node) -> None:
    """A value that a loop only hands on is what it began as, and sizes may follow from that."""
    [body] = bodies(loop)
    carried = zip(loop.inputs[2:], body.inputs[2:], body.outputs[1:], loop.outputs, strict=False)
    for initial, given, returned, final in carried:
        maker = returned.producer()
        is_handed_on = maker and is_operator(maker, "Identity") and maker.inputs[0] is given
        if is_handed_on and initial is not None:
            for reader, position in tuple(final.uses()):
                reader.replace_input_with(position, initial)
