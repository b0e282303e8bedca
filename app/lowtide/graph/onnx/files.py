"""An ONNX model, and its way in from and out to files. Neither way copies the weights."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import onnx_ir as ir

from lowtide.graph.onnx.annotations import Annotations, declared_annotations
from lowtide.graph.onnx.loading.endless import refuse_endless_loops
from lowtide.graph.onnx.loading.normal_form import normalize
from lowtide.graph.onnx.loading.reading import read_model
from lowtide.graph.onnx.loading.signatures import check_signatures
from lowtide.graph.onnx.tensor_info import TensorInfo
from lowtide.graph.onnx.weights import stored_tensors
from lowtide.graph.onnx.writing import SharedWeights, write_model

_MOST_REPEATED_BYTES = 16 << 20


@dataclass(frozen=True)
class OnnxModel:
    ir: ir.Model
    external_data: bool = False
    declared: Annotations = field(default_factory=dict, compare=False)
    """The file's shapes of inner values, which `ir` does not carry until they are checked."""
    warnings: tuple[str, ...] = field(default=(), compare=False)
    """Of what reading had to change."""


def load_model(path: Path) -> OnnxModel:
    """A sorted model whose nodes and values have unique names, or a BadInput that says why not."""
    model, external_data, warnings = read_model(Path(path))
    declared = declared_annotations(model)
    normalize(model)
    check_signatures(model)
    refuse_endless_loops(model.graph)
    return OnnxModel(model, external_data, declared, tuple(warnings))


def save_model(model: OnnxModel, folder: Path) -> Path:
    """Write model.onnx, with model.onnx.data if the model came so or passes 2 GB."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "model.onnx"
    write_model(model.ir, path, external_data=model.external_data)
    return path


def save_together(models: Mapping[str, OnnxModel], data_path: Path) -> None:
    """Write each under its file name, beside `data_path`, which they share if weights are large."""
    shared = SharedWeights(data_path.parent, data_path.name)
    for name, model in models.items():
        if weight_bytes(model) > _MOST_REPEATED_BYTES:
            shared.write(model.ir, name)
        else:
            write_model(model.ir, data_path.with_name(name), external_data=False)


def clone_model(model: OnnxModel) -> OnnxModel:
    """New nodes and values under the same names, around the same weight tensors."""
    return replace(model, ir=model.ir.clone())


def weight_bytes(model: OnnxModel) -> int:
    """Of initializers and constants, in bodies too. A tensor that is shared counts once."""
    tensors = {id(tensor): tensor for tensor in stored_tensors(model.ir)}
    return sum(
        TensorInfo(tensor.dtype, tuple(tensor.shape.numpy())).nbytes for tensor in tensors.values()
    )
