"""Text in the encodings that editors, shells and spreadsheets save."""

from pathlib import Path

import chardet

from lowtide.contract import limits
from lowtide.contract.errors import BadInput

_WIDE = ("utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
_ENCODINGS = ("utf-8", "utf-8-sig", *_WIDE, "cp1252")
_BELIED_MARKS = ("ï»¿", "ÿþ", "þÿ")
"""Byte-order marks in Windows-1252, which chardet picks if the text after one is damaged."""

HEAD_BYTES = 4096


def head_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(HEAD_BYTES)


def text_of(head: bytes) -> str:
    """Good enough to tell what a file is."""
    return _text_in(head).lstrip()


def read_text(path: Path) -> str:
    check_text_size(path.stat().st_size)
    return decoded(path.read_bytes())


def decoded(data: bytes) -> str:
    """Without its byte-order mark. What is not Unicode is read as Windows-1252."""
    text = _text_in(data)
    if text.startswith(_BELIED_MARKS) or text.endswith("\ufffd"):
        raise BadInput(
            "The file is not valid Unicode: it mixes encodings, or is cut short. "
            "Save it again as UTF-8."
        )
    return text


def _text_in(data: bytes) -> str:
    found = chardet.detect(data, max_bytes=limits.MOST_TEXT_BYTES, include_encodings=_ENCODINGS)
    text = data.decode(found["encoding"] or "cp1252", errors="replace")
    return text.lstrip("\ufeff").removesuffix("\x1a")


def check_text_size(size_bytes: int) -> None:
    if size_bytes > limits.MOST_TEXT_BYTES:
        raise BadInput(
            f"A cost graph or a buffer list may have at most {limits.MOST_TEXT_BYTES >> 20} MiB "
            "of text. Split the graph, or shorten its names."
        )


def quoted(text: str) -> str:
    """A user's text, made short and safe to put in a message."""
    return repr(text if len(text) <= 80 else text[:77] + "...")
