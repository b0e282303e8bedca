"""From a file as it was sent to the graph inside it."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from lowtide.contract.errors import BadInput
from lowtide.contract.passes import Kind
from lowtide.graph.buffers import BufferList
from lowtide.graph.costs import CostGraph
from lowtide.graph.formats.archives import unpack
from lowtide.graph.formats.buffer_csv import read_buffers
from lowtide.graph.formats.cost_json import read_cost_graph
from lowtide.graph.formats.recognition import head_of, kind_of
from lowtide.graph.formats.text import read_text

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
    content_hash = _hash(path)
    path = unpack(path, scratch)
    kind = kind_of(head_of(path))
    graph, warnings = _READERS[kind](path)
    return Source(kind, graph, content_hash, warnings)


def _hash(path: Path) -> str:
    if path.exists() and not path.is_file():
        raise BadInput(f"{path} is not a regular file. Name the graph's own file, or a zip of it.")
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise BadInput(f"Can't read {path}: {error.strerror}. Check the path.") from error


def _onnx(path: Path) -> tuple[Graph, tuple[str, ...]]:
    # Importing onnx takes longer than most jobs of the other two kinds.
    from lowtide.graph.onnx.files import load_model

    return load_model(path), ()


def _cost_graph(path: Path) -> tuple[Graph, tuple[str, ...]]:
    return read_cost_graph(read_text(path))


def _buffers(path: Path) -> tuple[Graph, tuple[str, ...]]:
    return read_buffers(read_text(path))


_READERS = {"onnx": _onnx, "cost_graph": _cost_graph, "buffers": _buffers}
