"""Buffer lists in MiniMalloc's CSV: `id,lower,upper,size`, and its columns of constraints."""

import csv
import io
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lowtide.contract import limits
from lowtide.contract.errors import BadInput
from lowtide.graph.buffers import MAX_TOTAL_BYTES, NO_OFFSET, Buffer, BufferList, Constraints, Gap
from lowtide.graph.formats.cells import as_text, from_text, whole_number
from lowtide.graph.formats.gaps import read_gaps, written_gaps
from lowtide.graph.formats.recognition import SEND
from lowtide.graph.formats.text import quoted

_DELIMITERS = ",;\t| "
_HEADER_LINES = 50
_REQUIRED = ("id", "lower", "upper", "size")
_SYNONYMS = {"buffer": "id", "buffer_id": "id", "begin": "lower", "start": "lower", "end": "upper"}
_OPTIONAL = ("alignment", "offset", "hint", "gaps")
_TOTALS = ("total", "totals", "grand total", "sum")
_KNOWN = {*_REQUIRED, *_OPTIONAL}
_MAX_ALIGNMENT = 2**30


class _Asked(NamedTuple):
    """One row's constraints."""

    alignment: int = 1
    fixed: int = NO_OFFSET
    hint: int = NO_OFFSET
    gaps: tuple[Gap, ...] = ()


_NOTHING = _Asked()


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
    """The buffers, and a warning if a row is set aside."""
    header = _find_header(text)
    if _line_count(text) - header.line > limits.MOST_NODES:
        raise BadInput(f"A buffer list may have at most {limits.MOST_NODES:,} rows. Split it.")
    # MiniMalloc's `end` is the last live step, where `upper` is the first dead one.
    past_end = int("end" in header.titles)
    decimal_mark = "." if header.delimiter == "," else ""
    buffers: dict[str, Buffer] = {}
    asked: list[_Asked] = []
    has_constraints = any(name in header.names for name in _OPTIONAL)
    for line, cells in _rows(text, header):
        try:
            buffer = _buffer(cells, past_end, decimal_mark)
            if buffers.setdefault(buffer.id, buffer) is not buffer:
                raise ValueError(f"the id {quoted(buffer.id)} is used twice. Make ids unique")
            if has_constraints:
                asked.append(_asked(cells, buffer, past_end, decimal_mark))
        except ValueError as error:
            raise BadInput(f"Line {line} of the buffer list: {error}.") from error
    if not buffers:
        raise BadInput("The buffer list has a header but no buffers. Add a row for each buffer.")
    if sum(buffer.size for buffer in buffers.values()) > MAX_TOTAL_BYTES:
        raise BadInput("The buffers' sizes add up to more than 64 PiB. Give sizes in bytes.")
    rows = list(buffers.values())
    warnings = []
    if _ends_in_totals(rows):
        warnings.append(f"The last row, {quoted(rows.pop().id)}, sums the others and is left out.")
    constraints = _constraints(asked[: len(rows)])
    return replace(BufferList.of(rows), constraints=constraints), tuple(warnings)


def write_buffers(buffers: BufferList, offsets: NDArray[np.int64], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        plain = csv.writer(file, lineterminator="\n")
        # The csv module leaves a lone carriage return bare, and some spreadsheets split at ";".
        guarded = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
        columns = _written_columns(buffers) | {"offset": offsets.tolist()}
        plain.writerow(columns)
        for row in zip(*columns.values(), strict=True):
            (plain if row[0].isprintable() and ";" not in row[0] else guarded).writerow(row)


def _written_columns(buffers: BufferList) -> dict[str, list[Any]]:
    """As MiniMalloc writes them: a column of constraints is there only if it says something."""
    columns = {
        "id": list(map(as_text, buffers.ids)),
        "lower": buffers.lower.tolist(),
        "upper": buffers.upper.tolist(),
        "size": buffers.size.tolist(),
    }
    if asked := buffers.constraints:
        if (asked.alignment != 1).any():
            columns["alignment"] = asked.alignment.tolist()
        if (asked.hint != NO_OFFSET).any():
            columns["hint"] = asked.hint.tolist()
        if asked.gaps:
            cells = (written_gaps(asked.gaps.get(row, ())) for row in range(len(buffers)))
            columns["gaps"] = list(map(as_text, cells))
    return columns


def _line_count(text: str) -> int:
    breaks = text.count("\n") + text.count("\r") - text.count("\r\n")
    return breaks + (not text.endswith(("\n", "\r")))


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
    name = from_text(cells.get("id", ""))
    lower = _number(cells, "lower", decimal_mark)
    upper = _number(cells, "upper", decimal_mark) + past_end
    size = _number(cells, "size", decimal_mark)
    if not name:
        raise ValueError("the id is empty. Name every buffer")
    if size < 0:
        raise ValueError(f"size {size} is negative. Give it in bytes")
    if upper < lower:
        raise ValueError(f"upper {upper} is before lower {lower}. Swap them")
    return Buffer(name, lower, upper, size)


def _asked(cells: Mapping[str, str], buffer: Buffer, past_end: int, decimal_mark: str) -> _Asked:
    """An empty cell asks for nothing. Nor does a negative hint, or an offset of -1."""
    alignment, fixed, hint = (
        _number(cells, column, decimal_mark) if cells.get(column) else default
        for column, default in zip(_OPTIONAL[:3], _NOTHING[:3], strict=True)
    )
    if not 1 <= alignment <= _MAX_ALIGNMENT:
        raise ValueError(f"alignment {alignment} is not from 1 to 1 GiB. Write 1 for none")
    if not NO_OFFSET <= fixed <= MAX_TOTAL_BYTES:
        raise ValueError(f"offset {fixed} is not from 0 to 64 PiB. Leave it empty if it is free")
    gaps = read_gaps(from_text(cells.get("gaps", "")), buffer, past_end)
    return _Asked(alignment, fixed, hint if 0 <= hint <= MAX_TOTAL_BYTES else NO_OFFSET, gaps)


def _constraints(asked: list[_Asked]) -> Constraints | None:
    if all(row == _NOTHING for row in asked):
        return None
    alignment, fixed, hint = np.array([row[:3] for row in asked], dtype=np.int64).T.copy()
    gaps = {at: row.gaps for at, row in enumerate(asked) if row.gaps}
    return Constraints(alignment, fixed, hint, gaps)


def _number(cells: Mapping[str, str], column: str, decimal_mark: str) -> int:
    if column not in cells:
        raise ValueError(f"the row ends before its {column}. Is the file cut short? Complete it")
    try:
        return whole_number(cells[column], decimal_mark=decimal_mark)
    except ValueError as error:
        raise ValueError(
            f"{column} {quoted(cells[column])} {error}. Write it in plain digits"
        ) from error
