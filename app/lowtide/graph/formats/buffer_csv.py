"""Buffer lists in MiniMalloc's CSV: `id,lower,upper,size`."""

import csv
import io
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lowtide.contract.errors import BadInput
from lowtide.graph.buffers import MAX_TOTAL_BYTES, Buffer, BufferList
from lowtide.graph.formats.cells import as_text, from_text, whole_number
from lowtide.graph.formats.recognition import SEND
from lowtide.graph.formats.text import quoted

MAX_BUFFERS = 2_000_000

_DELIMITERS = ",;\t| "
_HEADER_LINES = 50
_REQUIRED = ("id", "lower", "upper", "size")
_SYNONYMS = {"buffer": "id", "buffer_id": "id", "begin": "lower", "start": "lower", "end": "upper"}
# Columns that a valid plan can be made without, and what the user should know about that.
_SET_ASIDE = {
    "offset": "The offset column is not kept: every buffer is placed afresh.",
    "gaps": "The gaps column is not used: every buffer holds its bytes from lower to upper.",
}
_TOTALS = ("total", "totals", "grand total", "sum")
_KNOWN = {*_REQUIRED, *_SET_ASIDE, "alignment"}


@dataclass(frozen=True)
class _Header:
    line: int
    delimiter: str
    titles: tuple[str, ...]

    @property
    def names(self) -> list[str]:
        return [_SYNONYMS.get(title, title) for title in self.titles]

    @property
    def missing(self) -> list[str]:
        return [name for name in _REQUIRED if name not in self.names]


def read_buffers(text: str) -> tuple[BufferList, tuple[str, ...]]:
    """The buffers, and a warning for each column or row that is set aside."""
    header = _find_header(text)
    # MiniMalloc's `end` is the last live step, where `upper` is the first dead one.
    past_end = int("end" in header.titles)
    decimal_mark = "." if header.delimiter == "," else ""
    buffers: dict[str, Buffer] = {}
    set_aside: set[str] = set()
    for line, cells in _rows(text, header):
        try:
            buffer = _buffer(cells, past_end, decimal_mark)
            if buffers.setdefault(buffer.id, buffer) is not buffer:
                raise ValueError(f"the id {quoted(buffer.id)} is used twice. Make ids unique")
        except ValueError as error:
            raise BadInput(f"Line {line} of the buffer list: {error}.") from error
        if len(buffers) > MAX_BUFFERS:
            raise BadInput(f"A buffer list may have at most {MAX_BUFFERS:,} buffers. Split it.")
        set_aside.update(name for name in _SET_ASIDE if cells.get(name))
    if not buffers:
        raise BadInput("The buffer list has a header but no buffers. Add a row for each buffer.")
    if sum(buffer.size for buffer in buffers.values()) > MAX_TOTAL_BYTES:
        raise BadInput("The buffers' sizes add up to more than 64 PiB. Give sizes in bytes.")
    rows = list(buffers.values())
    warnings = [_SET_ASIDE[name] for name in sorted(set_aside)]
    if _ends_in_totals(rows):
        warnings.append(f"The last row, {quoted(rows.pop().id)}, sums the others and is left out.")
    return BufferList.of(rows), tuple(warnings)


def write_buffers(buffers: BufferList, offsets: NDArray[np.int64], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        plain = csv.writer(file, lineterminator="\n")
        # The csv module leaves a lone carriage return bare, and some spreadsheets split at ";".
        guarded = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
        plain.writerow((*_REQUIRED, "offset"))
        for (name, *numbers), offset in zip(buffers, offsets.tolist(), strict=True):
            writer = plain if name.isprintable() and ";" not in name else guarded
            writer.writerow((as_text(name), *numbers, offset))


def _find_header(text: str) -> _Header:
    header = min(_possible_headers(text), key=lambda h: len(h.missing), default=None)
    if header is None or len(header.missing) > 2:
        raise BadInput(
            "The file is text, but not JSON, and it has no header with the columns "
            f"id, lower, upper and size. {SEND}"
        )
    if header.missing:
        raise BadInput(
            f"The header on line {header.line} has no {' or '.join(header.missing)} column. "
            "A buffer list needs id, lower, upper and size."
        )
    if twice := sorted(name for name in _KNOWN if header.names.count(name) > 1):
        raise BadInput(f"The header on line {header.line} gives {twice[0]} twice. Remove one.")
    return header


def _possible_headers(text: str) -> Iterator[_Header]:
    lines = islice(io.StringIO(text[: 2**16], newline=""), _HEADER_LINES)
    for number, line in enumerate(lines, 1):
        for delimiter in _DELIMITERS:
            with suppress(csv.Error):
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
                yield _Header(number, delimiter, tuple(cell.strip().lower() for cell in cells))


def _rows(text: str, header: _Header) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row that says anything, with its line number and its cells by column name."""
    columns = {name: at for at, name in enumerate(header.names) if name in _KNOWN}
    width = len(header.titles)
    lines = islice(io.StringIO(text, newline=""), header.line, None)
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True)
    try:
        for row in reader:
            line = header.line + reader.line_num
            if any(map(str.strip, row[width:])):
                raise BadInput(
                    f"Line {line} of the buffer list has more cells than the header's {width}. "
                    f"Quote cells that contain {header.delimiter!r}."
                )
            if any(map(str.strip, row)):
                yield line, {name: row[at].strip() for name, at in columns.items() if at < len(row)}
    except csv.Error as error:
        raise BadInput(
            f"Line {header.line + reader.line_num} of the buffer list is not CSV ({error}). "
            "Look for an unclosed quote above it."
        ) from error


def _ends_in_totals(rows: list[Buffer]) -> bool:
    *others, last = rows
    if len(others) < 2 or last.id.lower().rstrip(":") not in _TOTALS:
        return False
    _, *columns = zip(*others, strict=True)
    return last[1:] == tuple(map(sum, columns))


def _buffer(cells: Mapping[str, str], past_end: int, decimal_mark: str) -> Buffer:
    def number(column: str) -> int:
        if column not in cells:
            raise ValueError(
                f"the row ends before its {column}. Is the file cut short? Complete it"
            )
        try:
            return whole_number(cells[column], decimal_mark=decimal_mark)
        except ValueError as error:
            raise ValueError(
                f"{column} {quoted(cells[column])} {error}. Write it in plain digits"
            ) from error

    name = from_text(cells.get("id", ""))
    buffer = Buffer(name, number("lower"), number("upper") + past_end, number("size"))
    if not name:
        raise ValueError("the id is empty. Name every buffer")
    if buffer.size < 0:
        raise ValueError(f"size {buffer.size} is negative. Give it in bytes")
    if buffer.upper < buffer.lower:
        raise ValueError(f"upper {buffer.upper} is before lower {buffer.lower}. Swap them")
    if cells.get("alignment") and number("alignment") != 1:
        raise ValueError(
            "buffers can't have alignments of their own. Remove the alignment column, "
            "and give the alignment option a value that suits them all"
        )
    return buffer
