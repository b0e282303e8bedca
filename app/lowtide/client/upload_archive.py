"""What is sent for a graph or a sample: its own bytes, or a zip of the files that make it up."""

import hashlib
import io
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from zipfile import ZipFile, ZipInfo

from lowtide.contract.errors import BadInput
from lowtide.files.external_data import external_files
from lowtide.files.folder import MODEL, model_in

_BLOCK_BYTES = 1 << 20
_PLAN = "plan.json"
_UNIX = 3

_Blocks = Callable[[], Iterator[bytes]]


@dataclass(frozen=True)
class Payload:
    """`blocks` gives the same bytes at each call, and holds only one block at a time."""

    name: str
    id: str
    size_bytes: int
    blocks: _Blocks


def file_payload(path: Path) -> Payload:
    with _reading(path):
        return _payload(path.name, partial(_read, path))


def graph_payload(graph: Path) -> Payload:
    """A model goes with the external data that it names."""
    return _together(graph.name, graph, {})


def folder_payload(folder: Path) -> Payload:
    """The model that `optimize` wrote, with the plan that a run follows."""
    plan = {_PLAN: folder / _PLAN} if (folder / _PLAN).is_file() else {}
    return _together(folder.resolve().name, model_in(folder), plan)


def _together(name: str, graph: Path, more: Mapping[str, Path]) -> Payload:
    with _reading(graph):
        if not (files := {**external_files(graph), **more}):
            return file_payload(graph)
        # Under a fixed name, a model that is renamed is still one that the server has.
        files[graph.name if MODEL in files else MODEL] = graph
        return _payload(name, partial(_zipped, files))


def _payload(name: str, blocks: _Blocks) -> Payload:
    digest, size_bytes = hashlib.sha256(), 0
    for block in blocks():
        digest.update(block)
        size_bytes += len(block)
    return Payload(name, digest.hexdigest(), size_bytes, blocks)


def _read(path: Path) -> Iterator[bytes]:
    with _reading(path), path.open("rb") as file:
        yield from iter(partial(file.read, _BLOCK_BYTES), b"")


def _zipped(files: Mapping[str, Path]) -> Iterator[bytes]:
    """It records no time, owner or system, so the same files always have the same hash."""
    spool = _Spool()
    with ZipFile(spool, "w") as archive:
        for name, path in sorted(files.items()):
            entry = ZipInfo(name)
            entry.create_system = _UNIX
            with archive.open(entry, "w", force_zip64=True) as member:
                for block in _read(path):
                    member.write(block)
                    yield spool.take()
    yield spool.take()


class _Spool(io.BytesIO):
    """Holds what was written since the last `take`."""

    def seek(self, *_: Any) -> int:
        raise io.UnsupportedOperation  # zipfile then writes straight through, and never goes back.

    def tell(self) -> int:
        raise io.UnsupportedOperation

    def take(self) -> bytes:
        taken = self.getvalue()
        super().seek(0)
        self.truncate(0)
        return taken


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        if path.exists() and not path.is_file():
            raise BadInput(f"{path} is not a regular file. Name the file itself, or a zip of it.")
        yield
    except OSError as error:
        raise BadInput(f"Can't read {path}: {error.strerror}. Check the path.") from None
