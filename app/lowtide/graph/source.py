"""From a file as it was sent to the graph inside it."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from lowtide.contract.errors import BadInput
from lowtide.contract.passes import Kind
from lowtide.contract.wording import listing
from lowtide.graph.buffers import BufferList
from lowtide.graph.costs import CostGraph
from lowtide.graph.formats.archives import unpack
from lowtide.graph.formats.buffer_csv import read_buffers
from lowtide.graph.formats.cost_json import read_cost_graph
from lowtide.graph.formats.recognition import SAVED_MODEL, binary_look_alike, kind_of
from lowtide.graph.formats.text import head_of, read_text

if TYPE_CHECKING:
    from lowtide.graph.onnx.files import OnnxModel

Graph: TypeAlias = "OnnxModel | CostGraph | BufferList"


@dataclass(frozen=True)
class Source:
    """`content_hash` is the SHA-256 of the file as sent, in hex."""

    kind: Kind
    graph: Graph
    content_hash: str
    warnings: tuple[str, ...] = ()


def read_source(path: Path, scratch: Path) -> Source:
    """Read a graph of any kind, whatever the file is called, also from inside gzip or zip.

    Archives are unpacked into `scratch`, which must outlive an ONNX model's lazy weights.
    """
    _check_readable(path)
    unpacked = unpack(path, scratch)
    kind = kind_of(head_of(unpacked))
    graph, warnings = _read(kind, unpacked)
    # Last, so that a large file of the wrong kind is refused at once.
    with path.open("rb") as file:
        return Source(kind, graph, hashlib.file_digest(file, "sha256").hexdigest(), warnings)


def _check_readable(path: Path) -> None:
    try:
        if path.is_dir():
            raise _folder_refusal(path)
        if path.exists() and not path.is_file():
            raise BadInput(f"{path} is not a regular file. Save the graph to one, and name that.")
        head_of(path)
    except OSError as error:
        raise BadInput(f"Can't read {path}: {error.strerror}. Check the path.") from error


def _folder_refusal(folder: Path) -> BadInput:
    if models := sorted([*folder.glob("*.onnx"), *folder.glob("*/*.onnx")]):
        named = listing([str(model) for model in models])
        return BadInput(f"{folder} is a folder. Name the model's own file: it has {named}.")
    if (folder / "saved_model.pb").exists():
        return SAVED_MODEL.refusal(str(folder))
    for weights in (*folder.glob("*.safetensors"), *folder.glob("pytorch_model*.bin")):
        if found := binary_look_alike(head_of(weights)):
            return found.refusal(f"{folder} is a folder with no ONNX model. Its {weights.name}")
    return BadInput(f"{folder} is a folder. Name the graph's own file, or a zip of it.")


def _read(kind: Kind, path: Path) -> tuple[Graph, tuple[str, ...]]:
    if kind != "onnx":
        return (read_cost_graph if kind == "cost_graph" else read_buffers)(read_text(path))
    # Importing onnx takes longer than most jobs of the other two kinds.
    from lowtide.graph.onnx.files import load_model

    model = load_model(path)
    return model, model.warnings
