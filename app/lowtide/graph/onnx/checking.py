"""Holds a rewritten model to the standard, as far as its source kept to it."""

import onnx

from lowtide.contract.errors import LowtideError
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.writing import without_weights


class InvalidModel(LowtideError):
    """A rewrite broke a rule of ONNX."""


def check_rewrite(rewritten: OnnxModel, source: OnnxModel) -> None:
    """Runtimes take many models that onnx's checker does not, and so does lowtide."""
    if rewritten is not source and (fault := _fault(rewritten)) and not _fault(source):
        raise InvalidModel(f"The rewritten model is not valid ONNX: {fault}")


def _fault(model: OnnxModel) -> str | None:
    try:
        onnx.checker.check_model(without_weights(model.ir))
    except onnx.checker.ValidationError as error:
        return " ".join(str(error).split())
    return None
