"""Reads MiniMalloc's CSV: `id,lower,upper,size`, and its columns of constraints."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from lowtide.contract import limits
from lowtide.contract.errors import BadInput
from lowtide.contract.quantities import plain
from lowtide.graph.buffers import MAX_TOTAL_BYTES, NO_OFFSET, Buffer, BufferList, Constraints, Gap
from lowtide.graph.formats.cells import Notation, cell_readings, from_text, read_gaps
from lowtide.graph.formats.columns import (
    BYTES,
    IN_BYTES,
    NUMBERS,
    OPTIONAL,
    Column,
    agrees,
    is_comparable,
)
from lowtide.graph.formats.header import (
    Header,
    best_header,
    checked_header,
    is_comment,
    stray_quote,
)
from lowtide.graph.formats.recognition import SEND
from lowtide.graph.formats.text import quoted
from lowtide.graph.formats.unread import objection

_MAX_ALIGNMENT = 2**30
_LINE_BREAK = re.compile(r"[\r\n]")
_TOTAL = re.compile(
    r"((grand|sub) ?-?)?(totals?|totale|totaal|sum|summe|somme|suma|gesamt|итого|合计|合計|합계)"
    r"( (size|bytes))? ?:?"
)


class _Asked(NamedTuple):
    """One row's constraints."""

    alignment: int = 1
    fixed: int = NO_OFFSET
    hint: int = NO_OFFSET
    gaps: tuple[Gap, ...] = ()


_NOTHING = _Asked()


class _RowReader:
    """Reads the rows of one file. A ValueError says what is wrong with a row."""

    def __init__(self, text: str, header: Header) -> None:
        self._columns = header.columns
        self._units = {n: header.unit_bytes(n) if n in IN_BYTES else 1 for n in self._columns}
        self._duplicates = [
            (name, each)
            for name, read in header.columns.items()
            for each in header.titles
            if each.name == name and each != read and is_comparable(each, read)
        ]
        self._past_end = header.columns["upper"].past_end
        self._has_constraints = any(name in self._columns for name in OPTIONAL)

        def number_cells() -> Iterator[str]:
            for _, row in _rows_of(text, header):
                yield from (self._cell(row, name) for name in (*NUMBERS, *OPTIONAL[:3]))

        self._notation = Notation(header.delimiter, number_cells)

    def read(self, row: Sequence[str]) -> tuple[Buffer, _Asked]:
        lower = self._number(row, "lower")
        upper = self._number(row, "upper") + self._past_end
        size = self._number(row, "size")
        if not (name := from_text(self._cell(row, "id"))):
            raise ValueError("the id is empty. Name every buffer")
        if size < 0:
            raise ValueError(f"size {size} is negative. Give it in bytes")
        if upper < lower:
            raise ValueError(f"upper {upper} is before lower {lower}. Swap them")
        if self._duplicates:
            self._check_duplicates(row)
        buffer = Buffer(name, lower, upper, size)
        return buffer, self._asked(row, buffer) if self._has_constraints else _NOTHING

    def _asked(self, row: Sequence[str], buffer: Buffer) -> _Asked:
        """An empty cell asks for nothing. Nor does a negative hint, or an offset of -1."""
        alignment, fixed, hint = (
            self._number(row, column) if self._cell(row, column).strip() else default
            for column, default in zip(OPTIONAL[:3], _NOTHING[:3], strict=True)
        )
        if not 1 <= alignment <= _MAX_ALIGNMENT:
            raise ValueError(f"alignment {alignment} is not from 1 to 1 GiB. Write 1 for none")
        if not NO_OFFSET <= fixed <= MAX_TOTAL_BYTES:
            raise ValueError(f"offset {fixed} is not from 0 to 64 PiB. Leave a free one empty")
        cell = from_text(self._cell(row, "gaps")).removeprefix("'")
        gaps = read_gaps(cell, buffer, self._past_end) if cell else ()
        return _Asked(alignment, fixed, hint if 0 <= hint <= MAX_TOTAL_BYTES else NO_OFFSET, gaps)

    def _check_duplicates(self, row: Sequence[str]) -> None:
        for name, other in self._duplicates:
            read, cell = self._columns[name], other.cell(row)
            mine = read.cell(row).strip()
            if mine:
                value = self._number(row, name) + read.past_end
                is_same = agrees(other, cell, value, self._row_unit(row))
            else:
                is_same = not cell.strip()
            if not is_same:
                raise ValueError(
                    f"{read.title} {quoted(mine)} and {other.title} {quoted(cell.strip())} "
                    "disagree. Remove the column that is not meant"
                )

    def _row_unit(self, row: Sequence[str]) -> str:
        return plain(from_text(self._cell(row, "unit")))

    def _unit_bytes(self, row: Sequence[str], column: str) -> int:
        """A `unit` column is that of the size. Whether it is of other columns too is not known."""
        titled = self._units[column]
        unit = self._row_unit(row) if column in IN_BYTES and "unit" in self._columns else ""
        if not unit:
            return titled
        if unit not in BYTES:
            raise ValueError(
                f"the unit {quoted(unit)} is no certain number of bytes. Write bytes, KiB, MiB or "
                "GiB, or rename the column if it is not the unit of the size"
            )
        has_unit = self._columns[column].has_unit
        if column == "size" and not has_unit:
            return BYTES[unit]
        is_for_another = column != "size" or any(name == "size" for name, _ in self._duplicates)
        if BYTES[unit] == titled or (has_unit and is_for_another):
            return titled
        raise ValueError(
            f"the unit {quoted(unit)} leaves open what {self._columns[column].title} counts. "
            "Put each column's unit in its title, and remove the column of units"
        )

    def _cell(self, row: Sequence[str], column: str) -> str:
        return self._columns[column].cell(row) if column in self._columns else ""

    def _number(self, row: Sequence[str], column: str) -> int:
        if (at := self._columns[column].at) >= len(row):
            raise ValueError(
                f"the row {quoted(' '.join(row))} ends before its {column}. "
                "Check that the file is not cut short, and start any note with #"
            )
        return self._notation.whole_number(column, row[at], self._unit_bytes(row, column))


def read_buffers(text: str) -> tuple[BufferList, tuple[str, ...]]:
    """The buffers, and warnings about rows that could be taken in two ways."""
    header = _header(text)
    buffers, asked, warnings = _read_rows(text, header)
    _check_unread(text, header)
    if not buffers:
        raise BadInput("The buffer list has a header but no buffers. Add a row for each buffer.")
    if _sums_sizes(buffers):
        name = quoted(buffers[-1].id)
        if _sums_the_rest(buffers, asked, header.columns["upper"].past_end):
            del buffers[-1], asked[-1]
            warnings.append(f"The last row, {name}, sums the others and is left out.")
        else:
            warnings.append(
                f"The last row, {name}, counts as a buffer. Remove it if it is a total."
            )
    if sum(buffer.size for buffer in buffers) > MAX_TOTAL_BYTES:
        raise BadInput("The buffers' sizes add up to more than 64 PiB. Give sizes in bytes.")
    if "#" in text and (marked := next((b.id for b in buffers if b.id[0] == "#"), None)):
        warnings.append(f"Rows such as {quoted(marked)} count as buffers, not as comments.")
    return replace(BufferList.of(buffers), constraints=_constraints(asked)), tuple(warnings)


def _header(text: str) -> Header:
    if not (found := best_header(text)):
        first_line, *_ = text.lstrip()[:100].splitlines() or [""]
        raise BadInput(
            f"The file is text that starts with {quoted(first_line)}. It is not JSON, and has "
            f"no header with the columns id, lower, upper and size. {SEND}"
        )
    header = checked_header(found, text)
    breaks = text.count("\n") + text.count("\r") - text.count("\r\n")
    if breaks + (not text.endswith(("\n", "\r"))) - header.line > limits.MOST_NODES:
        raise BadInput(f"A buffer list may have at most {limits.MOST_NODES:,} rows. Split it.")
    return header


def _read_rows(text: str, header: Header) -> tuple[list[Buffer], list[_Asked], list[str]]:
    read = _RowReader(text, header).read
    buffers: dict[str, Buffer] = {}
    every_asked = []
    totals = []
    for line, row in _rows_of(text, header):
        try:
            buffer, asked = read(row)
            if buffers.setdefault(buffer.id, buffer) is not buffer:
                raise ValueError(f"the id {quoted(buffer.id)} is used twice. Make ids unique")
            every_asked.append(asked)
        except BadInput:
            raise
        except ValueError as error:
            if _hides_numbers(row, header):
                raise BadInput(
                    f"Line {line} of the buffer list looks like a buffer with stray quotes. "
                    "Remove the quotes, or the line."
                ) from error
            if _is_bare_total(row, header):
                totals.append(line)
            elif not _is_aside(row, header):
                is_quoted = any(header.delimiter in cell or "\n" in cell for cell in row)
                hint = " Or look for a stray quote." if is_quoted else ""
                raise BadInput(f"Line {line} of the buffer list: {error}.{hint}") from error
    warnings = [f"Rows of totals are left out, the first on line {line}." for line in totals[:1]]
    return list(buffers.values()), every_asked, warnings


def _rows_of(text: str, header: Header) -> Iterator[tuple[int, list[str]]]:
    """Each row that says anything, with the number of the line on which it starts."""
    taken: list[str] = []

    def lines() -> Iterator[str]:
        """The last is an empty one, which a cell takes in only if its quote is never closed."""
        for each in chain(islice(io.StringIO(text, newline=""), header.line, None), [""]):
            taken.append(each)
            yield each

    width = len(header.titles)
    titled = max(title.at for title in header.titles if title.word) + 1
    line = header.line + 1
    try:
        for row in csv.reader(lines(), delimiter=header.delimiter, skipinitialspace=True):
            if len(taken) > 1:
                _check_quotes(row, taken, header, line)
            if (len(row) > width or any(row[titled:])) and not is_comment(row):
                _check_width(row, header, line)
            if "".join(row).strip():
                yield line, row
            line += len(taken)
            taken.clear()
    except csv.Error as error:
        raise BadInput(
            f"Line {line} of the buffer list is not CSV ({error}). Look for a stray quote in it."
        ) from error


def _is_aside(row: Sequence[str], header: Header) -> bool:
    """For a row that is no buffer: a comment, or the header again, as where files were joined."""
    return (is_comment(row) and not header.has_numbers(row)) or header.is_repeated_by(row)


def _is_bare_total(row: Sequence[str], header: Header) -> bool:
    """It says so, and has no step at which a buffer could start or end."""
    lower, upper, _ = header.number_cells(row)
    return not (cell_readings(lower) or cell_readings(upper)) and any(map(_is_total, row))


def _hides_numbers(row: Sequence[str], header: Header) -> bool:
    """Stray quotes around a buffer's numbers can make it pass for a comment or a total."""
    bare = (cell.replace('"', "") for cell in row)
    split = ([cell] if cell_readings(cell) else cell.split(header.delimiter) for cell in bare)
    return not header.has_numbers(row) and header.has_numbers([*chain.from_iterable(split)])


def _is_total(label: str) -> bool:
    return _TOTAL.fullmatch(plain(label)) is not None


def _check_quotes(row: Sequence[str], lines: Sequence[str], header: Header, line: int) -> None:
    """A name or a note may go on over `lines`, but two stray quotes make valid CSV too.

    They show in that more of the lines read as buffers than the one that the row may be.
    """
    is_buffer = header.has_numbers(row)
    is_unclosed = not lines[-1]
    holds_cells = any(header.delimiter in cell and _LINE_BREAK.search(cell) for cell in row)
    if is_buffer and len(row) == len(header.titles) and not (holds_cells or is_unclosed):
        return
    buffers = (number for number, each in enumerate(lines, line) if header.reads_as_buffer(each))
    found = list(islice(buffers, 2))
    if len(found) > is_buffer and found[-1] > line:
        raise stray_quote(line, found[-1])
    if is_unclosed and header.delimiter in row[-1] and not is_comment(row):
        raise BadInput(f"A quote on line {line} of the buffer list is never closed. Remove it.")


def _check_width(row: Sequence[str], header: Header, line: int) -> None:
    """An unquoted 1,024 must not pass as 1, with its other digits in a column that is ignored."""
    width = len(header.titles)
    if "".join(row[width:]).strip():
        raise BadInput(
            f"Line {line} of the buffer list has more cells than the header's {width}: "
            f"{quoted(header.delimiter.join(row))}. Quote cells that contain {header.delimiter!r}."
        )
    read = {header.columns[name].at for name in (*NUMBERS, *OPTIONAL) if name in header.columns}
    for at in read if header.delimiter in ", " else ():
        is_spare = len(row) > width or (at + 1 < width and not header.titles[at + 1].word)
        number = header.delimiter.join(row[at : at + 2])
        if is_spare and at + 1 not in read and re.fullmatch(r"[1-9]\d{0,2}[, ]\d{3}", number):
            raise BadInput(
                f"On line {line} of the buffer list, {number} could be one number or two cells. "
                "Write it in plain digits, or give every column a name."
            )


def _check_unread(text: str, header: Header) -> None:
    cells: dict[Column, set[str]] = {column: set() for column in header.unread}
    for _, row in _rows_of(text, header) if cells else ():
        if header.has_numbers(row):
            for column, seen in cells.items():
                seen.add(from_text(column.cell(row)))
    for column, rule in header.unread.items():
        if reason := objection(rule, cells[column]):
            raise BadInput(f"The buffer list's column {quoted(column.title)} {reason}.")


def _sums_sizes(buffers: list[Buffer]) -> bool:
    last = buffers[-1]
    return len(buffers) > 2 and _is_total(last.id) and 2 * last.size == sum(b.size for b in buffers)


def _sums_the_rest(buffers: list[Buffer], asked: list[_Asked], past_end: int) -> bool:
    """A tensor may be called `sum` too, so every number in the row must bear the name out."""
    *others, last = ((b.lower, b.upper - past_end) for b in buffers)
    *offsets, offset = (row.fixed for row in asked)
    is_placed = offset not in (NO_OFFSET, sum(offsets))
    return last == tuple(map(sum, zip(*others, strict=True))) and not is_placed


def _constraints(asked: list[_Asked]) -> Constraints | None:
    if asked.count(_NOTHING) == len(asked):
        return None
    alignment, fixed, hint = np.array([row[:3] for row in asked], dtype=np.int64).T.copy()
    gaps = {at: row.gaps for at, row in enumerate(asked) if row.gaps}
    return Constraints(alignment, fixed, hint, gaps)
