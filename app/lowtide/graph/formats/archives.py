"""Unpacking gzip and zip by streaming, within a size limit and inside one folder."""

import gzip
import lzma
import shutil
import tempfile
import zlib
from pathlib import Path, PurePosixPath
from zipfile import BadZipFile, ZipFile, ZipInfo

from lowtide.contract.errors import BadInput
from lowtide.contract.wording import listing
from lowtide.graph.formats.recognition import NUMPY, PYTORCH, SEND, head_of, starts_as_onnx
from lowtide.graph.formats.text import quoted

MAX_UNPACKED_BYTES = 64 * 2**30
# Nothing refers to a file inside gzip, so it is one protobuf message at most.
MAX_GUNZIPPED_BYTES = 2 * 2**30
MAX_MEMBERS = 20_000
MAX_NESTING = 3

_BLOCK_BYTES = 2**20
_DAMAGE = (BadZipFile, gzip.BadGzipFile, EOFError, zlib.error, lzma.LZMAError, UnicodeError)
_GRAPH_SUFFIXES = (".onnx", ".json", ".csv", ".tsv", ".gz", ".zip")
_TELLTALE_MEMBERS = {
    "data.pkl": PYTORCH,
    "workbook.xml": "an Excel workbook. Save the buffer list as CSV.",
    "content.xml": "an OpenDocument file. Save the buffer list as CSV.",
    "model.weights.h5": "a Keras model. Convert it to ONNX with tf2onnx.",
}


def unpack(path: Path, scratch: Path) -> Path:
    """The graph's own file: `path` itself, or the one that it unpacks to under `scratch`."""
    for _ in range(MAX_NESTING + 1):
        head = head_of(path)
        opener = next((opener for magic, opener in _OPENERS if head.startswith(magic)), None)
        if opener is None:
            return path
        scratch.mkdir(parents=True, exist_ok=True)
        try:
            path = opener(path, Path(tempfile.mkdtemp(prefix="unpacked-", dir=scratch)))
        except _DAMAGE as error:
            raise BadInput(
                f"The archive is damaged or cut short ({error}). Copy or download it again."
            ) from error
    raise BadInput(f"The file has archives nested more than {MAX_NESTING} deep. Unpack it first.")


def _gunzip(path: Path, folder: Path) -> Path:
    target = folder / "graph"
    with gzip.open(path) as packed, target.open("wb") as file:
        while block := packed.read(_BLOCK_BYTES):
            if file.tell() + len(block) > MAX_GUNZIPPED_BYTES:
                raise _too_large(MAX_GUNZIPPED_BYTES)
            file.write(block)
    return target


def _unzip(path: Path, folder: Path) -> Path:
    try:
        with ZipFile(path) as archive:
            members = _members(archive)
            for name, member in members.items():
                _extract(archive, member, folder / name)
    except NotImplementedError as error:
        raise BadInput(
            f"The zip uses a feature that can't be read ({error}). Pack it again with deflate."
        ) from error
    return _the_graph([folder / name for name in members])


def _members(archive: ZipFile) -> dict[PurePosixPath, ZipInfo]:
    """The files worth unpacking. zipfile never reads past a stated size, so sizes can be summed."""
    members = {
        name: member
        for member in archive.infolist()
        if not member.filename.endswith(("/", "\\")) and not _is_litter(name := _safe_name(member))
    }
    if not members:
        raise BadInput(f"The zip is empty. {SEND}")
    if len(members) > MAX_MEMBERS:
        raise BadInput(f"The zip has more than {MAX_MEMBERS} files. Keep weights in fewer files.")
    if sum(member.file_size for member in members.values()) > MAX_UNPACKED_BYTES:
        raise _too_large(MAX_UNPACKED_BYTES)
    if any(member.flag_bits & 1 for member in members.values()):
        raise BadInput("The zip is encrypted. Pack it again without a password.")
    if all(name.suffix == ".npy" for name in members):
        raise BadInput(f"The file is {NUMPY}")
    for name in members:
        if description := _TELLTALE_MEMBERS.get(name.name):
            raise BadInput(f"The file is {description}")
    return members


def _safe_name(member: ZipInfo) -> PurePosixPath:
    name = PurePosixPath(member.filename.replace("\\", "/"))
    if name.is_absolute() or ".." in name.parts:
        raise BadInput(
            f"The zip's entry {quoted(member.filename)} points outside the archive. "
            "Pack it again from the model's own folder."
        )
    return name


def _is_litter(name: PurePosixPath) -> bool:
    return "__MACOSX" in name.parts or name.name == ".DS_Store" or name.name.startswith("._")


def _extract(archive: ZipFile, member: ZipInfo, target: Path) -> None:
    """Always writes a plain file, so a link in the archive leads nowhere."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with archive.open(member) as packed, target.open("wb") as file:
            shutil.copyfileobj(packed, file, _BLOCK_BYTES)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise BadInput(
            f"The zip's entry {quoted(member.filename)} can't be unpacked: {cause}. "
            "Check the archive and the free disk space."
        ) from error


def _the_graph(files: list[Path]) -> Path:
    """A model wins over the JSON files that come with it, and a name over mere content."""
    if len(files) == 1:
        return files[0]
    graphs = (
        [file for file in files if file.suffix.lower() == ".onnx"]
        or [file for file in files if starts_as_onnx(file)]
        or [file for file in files if file.suffix.lower() in _GRAPH_SUFFIXES]
    )
    if len(graphs) == 1:
        return graphs[0]
    names = listing([quoted(file.name) for file in graphs or files])
    found = f"{len(graphs)} files that could be the graph" if graphs else "no graph"
    raise BadInput(f"The zip has {found} ({names}). Pack one graph, with its external data if any.")


def _too_large(limit_bytes: int) -> BadInput:
    return BadInput(
        f"The archive unpacks to more than the limit of {limit_bytes / 2**30:g} GiB. "
        "Send it unpacked, or optimize the unpacked files with the command line."
    )


_OPENERS = ((b"\x1f\x8b", _gunzip), (b"PK\x03\x04", _unzip), (b"PK\x05\x06", _unzip))
