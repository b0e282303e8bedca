"""An ONNX model, and how it is loaded, checked and saved. None of these copies the weights."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import onnx
import onnx_ir as ir

from lowtide.contract.errors import LowtideError
from lowtide.graph.onnx.annotations import Annotations, declared_annotations
from lowtide.graph.onnx.loader.normal_form import normalize
from lowtide.graph.onnx.loader.reader import read_model
from lowtide.graph.onnx.loader.signatures import check_signatures, refuse_endless_loops
from lowtide.graph.onnx.tensor_info import TensorInfo
from lowtide.graph.onnx.weights import stored_tensors
from lowtide.graph.onnx.writer import MOST_INNER_BYTES, SharedWeights, without_weights, write_model

_MOST_REPEATED_BYTES = 16 << 20


@dataclass(frozen=True)
class OnnxModel:
    ir: ir.Model
    external_data: bool = False
    declared: Annotations = field(default_factory=dict, compare=False)
    """The file's shapes of inner values, which `ir` does not carry until they are checked."""
    warnings: tuple[str, ...] = field(default=(), compare=False)
    """One for each change that reading had to make."""
    is_prepacked: bool = False
    """Its data file is to hold onnxruntime's packed matrices too. Reading keeps none of them."""
    inner_bytes: int = MOST_INNER_BYTES
    """A body's tensors of up to this size are never written to the data file."""


def load_model(path: Path) -> OnnxModel:
    """A sorted model whose nodes and values have unique names, or a BadInput that says why not."""
    model, external_data, is_prepacked, warnings = read_model(Path(path))
    declared = declared_annotations(model)
    normalize(model)
    check_signatures(model)
    refuse_endless_loops(model.graph)
    return OnnxModel(model, external_data, declared, tuple(warnings), is_prepacked)


def save_model(model: OnnxModel, folder: Path) -> Path:
    """Write model.onnx, with model.onnx.data if the model came so or passes 2 GB."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "model.onnx"
    write_model(model.ir, path, external_data=model.external_data, inner_bytes=model.inner_bytes)
    return path


def save_together(models: Mapping[str, OnnxModel], data_path: Path) -> None:
    """Write each under its file name, beside `data_path`, which they share if weights are large."""
    shared = SharedWeights(data_path.parent, data_path.name)
    for name, model in models.items():
        if weight_bytes(model) > _MOST_REPEATED_BYTES:
            shared.write(model.ir, name, model.inner_bytes)
        else:
            write_model(model.ir, data_path.with_name(name), external_data=False)


def clone_model(model: OnnxModel) -> OnnxModel:
    """A copy with new nodes and values of the same names, which shares the weight tensors."""
    return replace(model, ir=model.ir.clone())


def weight_bytes(model: OnnxModel) -> int:
    """The size of all initializers and constants, in bodies too. A shared tensor counts once."""
    tensors = {id(tensor): tensor for tensor in stored_tensors(model.ir)}
    return sum(
        TensorInfo(tensor.dtype, tuple(tensor.shape.numpy())).nbytes for tensor in tensors.values()
    )


class InvalidModel(LowtideError):
    """A rewrite broke a rule of ONNX."""


def check_rewrite(rewritten: OnnxModel, source: OnnxModel) -> None:
    """Raises InvalidModel if onnx's checker accepts the source and refuses the rewrite.

    Runtimes take many models that the checker does not, and so does lowtide.
    """
    if rewritten is not source and (fault := _fault(rewritten)) and not _fault(source):
        raise InvalidModel(f"The rewritten model is not valid ONNX: {fault}")


def _fault(model: OnnxModel) -> str | None:
    try:
        onnx.checker.check_model(without_weights(model.ir))
    except onnx.checker.ValidationError as error:
        return " ".join(str(error).split())
    return None
