"""Text in the encodings that editors, shells and spreadsheets save."""

import codecs
import re
from pathlib import Path

from lowtide.contract import limits
from lowtide.contract.errors import BadInput

# UTF-32's little-endian mark starts with UTF-16's, so it comes first. Text without a mark
# shows its width in the zero bytes of its first characters.
_ENCODINGS = (
    (rb"\xff\xfe\0\0|\0\0\xfe\xff", "utf-32"),
    (rb"\xff\xfe|\xfe\xff", "utf-16"),
    (rb"([\t-~]\0){4}", "utf-16-le"),
    (rb"(\0[\t-~]){4}", "utf-16-be"),
)


def encoding_of(head: bytes) -> str:
    return next((name for mark, name in _ENCODINGS if re.match(mark, head)), "utf-8")


def read_text(path: Path) -> str:
    """The file's text without its byte-order mark. What is not Unicode is read as Windows-1252."""
    check_text_size(path.stat().st_size)
    data = path.read_bytes()
    encoding = encoding_of(data)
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
