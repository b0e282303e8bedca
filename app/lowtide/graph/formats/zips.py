"""Opening a stranger's zip: a bounded list of entries, each a plain file inside the archive."""

import io
import lzma
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath, PureWindowsPath
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from lowtide.contract import limits
from lowtide.contract.errors import BadInput
from lowtide.graph.formats.text import quoted

DAMAGE = (BadZipFile, EOFError, zlib.error, lzma.LZMAError, UnicodeError)
BLOCK_BYTES = 1 << 20

Members = dict[PurePosixPath, ZipInfo]

_MOST_DIRECTORY_BYTES = limits.MOST_ZIP_ENTRIES * 1024
_SMALL_BLOCK_BYTES = 256
_LITTER = (".ds_store", "thumbs.db", "desktop.ini")
_NAME_IS_UTF8 = 1 << 11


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


def files_of(archive: ZipFile) -> Members:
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
