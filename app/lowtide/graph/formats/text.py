"""Text in the encodings that editors, shells and spreadsheets save."""

import codecs
import re
from pathlib import Path

from lowtide.contract import limits
from lowtide.contract.errors import BadInput

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}
_UNIT_BYTES = {"utf-16-le": 2, "utf-16-be": 2, "utf-32-le": 4, "utf-32-be": 4}
_ASCII = re.compile(r"[\t-~]")

HEAD_BYTES = 4096


def head_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(HEAD_BYTES)


def encoding_of(head: bytes) -> str:
    """Without a byte-order mark, a wide encoding shows in that it makes most of the text ASCII."""
    for name, marks in _MARKS.items():
        if head.startswith(marks):
            return name
    for name, unit_bytes in _UNIT_BYTES.items():
        if 2 * unit_bytes * len(_ASCII.findall(head.decode(name, "ignore"))) > len(head):
            return name
    return "utf-8"


def text_of(head: bytes) -> str:
    """Good enough to tell what a file is."""
    return head.decode(encoding_of(head), errors="replace").lstrip("\ufeff").lstrip()


def read_text(path: Path) -> str:
    check_text_size(path.stat().st_size)
    return decoded(path.read_bytes())


def decoded(data: bytes) -> str:
    """Without its byte-order mark. What is not Unicode is read as Windows-1252."""
    encoding = encoding_of(data[:HEAD_BYTES])
    try:
        return data.decode(encoding).lstrip("\ufeff").removesuffix("\x1a")
    except UnicodeDecodeError as error:
        if encoding == "utf-8" and not data.startswith(codecs.BOM_UTF8):
            return data.decode("cp1252", errors="replace")
        raise BadInput(
            f"The file is not valid {encoding.upper()} at byte {error.start}: it is damaged or "
            "cut short. Save it again as UTF-8."
        ) from error


def check_text_size(size_bytes: int) -> None:
    if size_bytes > limits.MOST_TEXT_BYTES:
        raise BadInput(
            f"A cost graph or a buffer list may have at most {limits.MOST_TEXT_BYTES >> 20} MiB "
            "of text. Split the graph, or shorten its names."
        )


def quoted(text: str) -> str:
    """A user's text, made short and safe to put in a message."""
    return repr(text if len(text) <= 80 else text[:77] + "...")
