"""Unpacking gzip and zip by streaming, within a size limit and inside one folder.

The graph's first bytes are judged before anything is written, so junk is refused at any size.
A stranger's zip must have a bounded list of entries, each a plain file inside the archive.
"""

import gzip
import io
import lzma
import shutil
import stat
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path, PurePosixPath, PureWindowsPath
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from lowtide.contract import limits
from lowtide.contract.errors import BadInput
from lowtide.contract.quantities import format_bytes
from lowtide.contract.wording import listing
from lowtide.graph.formats.recognition import (
    SEND,
    binary_look_alike,
    kind_of,
    starts_as_onnx,
    starts_as_text_graph,
    zip_look_alike,
)
from lowtide.graph.formats.text import HEAD_BYTES, check_text_size, head_of, quoted

_TEXT_SUFFIXES = (".json", ".csv", ".tsv")
_ARCHIVE_SUFFIXES = (".gz", ".zip")

DAMAGE = (BadZipFile, EOFError, zlib.error, lzma.LZMAError, UnicodeError)
BLOCK_BYTES = 1 << 20
Members = dict[PurePosixPath, ZipInfo]
_MOST_DIRECTORY_BYTES = limits.MOST_ZIP_ENTRIES * 1024
_SMALL_BLOCK_BYTES = 256
_LITTER = (".ds_store", "thumbs.db", "desktop.ini")
_NAME_IS_UTF8 = 1 << 11


def unpack(path: Path, scratch: Path) -> Path:
    """The graph's own file: `path` itself, or the one that it unpacks to under `scratch`."""
    depth = 0
    while opener := _opener(head_of(path)):
        if (depth := depth + 1) > limits.MOST_ARCHIVE_NESTING:
            raise BadInput(
                f"The file has archives nested more than {limits.MOST_ARCHIVE_NESTING} deep. "
                "Unpack it first."
            )
        scratch.mkdir(parents=True, exist_ok=True)
        try:
            inner = opener(path, Path(tempfile.mkdtemp(prefix="unpacked-", dir=scratch)))
        except (*DAMAGE, gzip.BadGzipFile) as error:
            raise BadInput(
                f"The archive is damaged or cut short ({error}). Copy or download it again."
            ) from error
        except NotImplementedError as error:
            raise BadInput(
                f"The zip uses a feature that can't be read ({error}). Pack it again with deflate."
            ) from error
        if depth > 1:
            path.unlink()
        path = inner
    return path


def _opener(head: bytes) -> Callable[[Path, Path], Path] | None:
    return next((opener for magic, opener in _OPENERS if head.startswith(magic)), None)


def _gunzip(path: Path, folder: Path) -> Path:
    _write(_gunzipped(path), folder, PurePosixPath("graph"))
    return folder / "graph"


def _gunzipped(path: Path) -> Iterator[bytes]:
    with gzip.open(path) as packed:
        block = packed.read(HEAD_BYTES)
        check_size: Callable[[int], None] = check_text_size
        if _opener(block):
            check_size = partial(_check_size, limits.MOST_UNPACKED_BYTES)
        elif kind_of(block) == "onnx":
            check_size = partial(_check_size, limits.MOST_GUNZIPPED_MODEL_BYTES)
        while block:
            check_size(packed.tell())
            yield block
            block = packed.read(BLOCK_BYTES)


def _unzip(path: Path, folder: Path) -> Path:
    """Only a model needs the files that come with it."""
    with open_zip(path) as archive:
        members = _members(archive)
        graph = _the_graph(archive, members)
        needed = {graph: members[graph]}
        if not _opener(head := _head(archive, members[graph])):
            if kind_of(head) == "onnx":
                needed = members
            else:
                check_text_size(members[graph].file_size)
        _check_room(sum(member.file_size for member in needed.values()), folder)
        for name, member in needed.items():
            _write(blocks_of(archive, member), folder, name)
    return folder / graph


def _members(archive: ZipFile) -> Members:
    if not (members := _files_of(archive)):
        raise BadInput(f"The zip is empty. {SEND}")
    if not _named(members, ".onnx") and (found := zip_look_alike(members)):
        raise found.refusal()
    _check_size(limits.MOST_UNPACKED_BYTES, sum(member.file_size for member in members.values()))
    if any(member.flag_bits & 1 for member in members.values()):
        raise BadInput("The zip is encrypted. Pack it again without a password.")
    return members


def _head(archive: ZipFile, member: ZipInfo) -> bytes:
    head = b""
    for block in blocks_of(archive, member):
        if len(head := head + block) >= HEAD_BYTES:
            break
    return head[:HEAD_BYTES]


def _write(blocks: Iterable[bytes], folder: Path, name: PurePosixPath) -> None:
    try:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("xb") as file:
            file.writelines(blocks)
    except gzip.BadGzipFile:
        raise
    except OSError as error:
        raise BadInput(
            f"The archive's file {quoted(str(name))} can't be unpacked: {error.strerror}. "
            "Check the archive and the free disk space."
        ) from error


def _the_graph(archive: ZipFile, members: Members) -> PurePosixPath:
    if len(files := list(members)) == 1:
        return files[0]
    graphs = _named(files, ".onnx") or _likeliest({f: _head(archive, members[f]) for f in files})
    if len(graphs) == 1:
        return graphs[0]
    names = listing([quoted(str(file)) for file in graphs or files])
    found = f"{len(graphs)} files that could be the graph" if graphs else "no graph"
    raise BadInput(f"The zip has {found} ({names}). Pack one graph, with its external data if any.")


def _likeliest(heads: Mapping[PurePosixPath, bytes]) -> list[PurePosixPath]:
    """A model wins over the JSON that comes with it, and a list over a README that quotes one."""
    if models := [file for file, head in heads.items() if starts_as_onnx(head)]:
        return models
    texts = [file for file, head in heads.items() if starts_as_text_graph(head)]
    graphs = _named(texts, *_TEXT_SUFFIXES) or _named(heads, *_ARCHIVE_SUFFIXES) or texts
    if graphs:
        return graphs
    for file, head in heads.items():
        if found := binary_look_alike(head):
            raise found.refusal(f"The zip has no graph. Its {quoted(str(file))}")
    return _named(heads, *_TEXT_SUFFIXES)


def _named(files: Iterable[PurePosixPath], *suffixes: str) -> list[PurePosixPath]:
    return [file for file in files if file.suffix.lower() in suffixes]


def _check_size(most_bytes: int, size_bytes: int) -> None:
    if size_bytes > most_bytes:
        raise BadInput(
            f"The archive unpacks to more than the limit of {format_bytes(most_bytes)}. "
            "Send it unpacked, or optimize the unpacked files with the command line."
        )


def _check_room(size_bytes: int, folder: Path) -> None:
    if size_bytes > (free_bytes := shutil.disk_usage(folder).free):
        raise BadInput(
            f"The archive unpacks to {format_bytes(size_bytes)}, and the disk has "
            f"{format_bytes(free_bytes)} free. Pack only the model and its external data, or set "
            "TMPDIR to a larger disk."
        )


_OPENERS = ((b"\x1f\x8b", _gunzip), (b"PK\x03\x04", _unzip), (b"PK\x05\x06", _unzip))


class _ZipSource(io.BufferedReader):
    """zipfile reads and parses the whole directory before its entries can be counted.

    That is its only large read, so refusing the read refuses the directory.
    """

    def read(self, size: int | None = -1, /) -> bytes:
        if size is not None and size > _MOST_DIRECTORY_BYTES:
            raise _too_many()
        return super().read(size)


@contextmanager
def open_zip(path: Path) -> Iterator[ZipFile]:
    with _ZipSource(io.FileIO(path)) as file, ZipFile(file) as archive:
        if len(archive.infolist()) > limits.MOST_ZIP_ENTRIES:
            raise _too_many()
        yield archive


def _files_of(archive: ZipFile) -> Members:
    """By a path that is safe to write to, without what file managers add."""
    members: Members = {}
    for member in archive.infolist():
        if member.filename.endswith(("/", "\\")) or is_litter(name := _safe_name(member)):
            continue
        if stat.S_ISLNK(member.external_attr >> 16):
            raise _bad_entry(member, "is a symbolic link. Pack the file that it links to.")
        if members.setdefault(name, member) is not member:
            raise _bad_entry(member, "is there twice. Pack the files into a new zip.")
    return members


def is_litter(name: PurePosixPath) -> bool:
    return "__MACOSX" in name.parts or name.name.lower() in _LITTER or name.name.startswith("._")


def is_common(member: ZipInfo) -> bool:
    """zipfile bounds what one read unpacks to for these methods, and not for bzip2 or LZMA."""
    return member.compress_type in (ZIP_STORED, ZIP_DEFLATED)


def blocks_of(archive: ZipFile, member: ZipInfo) -> Iterator[bytes]:
    """No more than its stated size in all."""
    size = BLOCK_BYTES if is_common(member) else _SMALL_BLOCK_BYTES
    try:
        with archive.open(member) as file:
            file.MIN_READ_SIZE = size  # type: ignore[attr-defined]
            while block := file.read(size):
                yield block
    except (OSError, ValueError, OverflowError) as error:
        raise BadZipFile(f"in {quoted(member.filename)}: {error}") from error


def _safe_name(member: ZipInfo) -> PurePosixPath:
    name = PurePosixPath(_written_name(member).replace("\\", "/"))
    if name.is_absolute() or PureWindowsPath(str(name)).is_absolute() or ".." in name.parts:
        raise _bad_entry(
            member, "points outside the archive. Pack it again from the model's own folder."
        )
    if len(name.parts) > limits.MOST_ZIP_PATH_PARTS:
        raise _bad_entry(
            member,
            f"lies deeper than the limit of {limits.MOST_ZIP_PATH_PARTS} folders. "
            "Pack it again from the model's own folder.",
        )
    return name


def _written_name(member: ZipInfo) -> str:
    """macOS writes names in UTF-8 without saying so, and zipfile then reads them as DOS would."""
    if not member.flag_bits & _NAME_IS_UTF8:
        with suppress(UnicodeError):
            return member.filename.encode("cp437").decode()
    return member.filename


def _bad_entry(member: ZipInfo, fault: str) -> BadInput:
    return BadInput(f"The zip's entry {quoted(member.filename)} {fault}")


def _too_many() -> BadInput:
    return BadInput(
        f"The archive lists more than the limit of {limits.MOST_ZIP_ENTRIES:,} entries. "
        "Pack fewer files: a model can keep all its weights in one."
    )
