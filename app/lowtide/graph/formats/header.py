"""The header of a buffer list: where it is, what separates its cells, and what they mean."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Self

from lowtide.contract.errors import BadInput
from lowtide.contract.quantities import plain
from lowtide.graph.formats.cells import cell_readings
from lowtide.graph.formats.columns import (
    BYTES,
    IN_BYTES,
    LONE_UNIT,
    NUMBERS,
    OPTIONAL,
    Column,
    columns_of,
)
from lowtide.graph.formats.text import quoted
from lowtide.graph.formats.unread import ELEMENT_SIZE, OF_BUFFERS, Rule, rule_for

_COMMENT_MARKS = ("#", "//", "```")

_DELIMITERS = ",;\t| "
_MOST_LINES = 200
_MOST_CHARACTERS = 2**16
_TIME_UNITS = {"s", "ms", "us", "\u03bcs", "ns", "cycles"}


@dataclass(frozen=True)
class Header:
    first_line: int
    line: int
    """Its last one. The rows come after it."""
    delimiter: str
    titles: tuple[Column, ...]

    @cached_property
    def columns(self) -> dict[str, Column]:
        plainest_last = sorted(self.titles, key=lambda each: (each.rank, each.at), reverse=True)
        return {name: column for column in plainest_last if (name := column.name)}

    @property
    def missing(self) -> list[str]:
        return [name for name in ("id", *NUMBERS) if name not in self.columns]

    @cached_property
    def unread(self) -> dict[Column, Rule]:
        """The other columns whose titles suggest that they would change the answer."""
        rules = OF_BUFFERS if self.columns["size"].has_unit else (*OF_BUFFERS, ELEMENT_SIZE)
        others = (each for each in self.titles if each.word and not each.name)
        return {each: rule for each in others if (rule := rule_for(each.word, rules, OPTIONAL))}

    def unit_bytes(self, name: str) -> int:
        if (unit := self.columns[name].unit) not in BYTES:
            raise BadInput(
                f"The header on line {self.line} gives {name} in {quoted(unit)}, which is no "
                "certain number of bytes. Give it in bytes, KiB, MiB or GiB."
            )
        return BYTES[unit]

    def number_cells(self, row: Sequence[str]) -> list[str]:
        """The row's lower, upper and size."""
        return [self.columns[name].cell(row).strip() for name in NUMBERS]

    def has_numbers(self, row: Sequence[str]) -> bool:
        """Enough of them to be a buffer, if perhaps a damaged one."""
        return sum(bool(cell_readings(cell)) for cell in self.number_cells(row)) > 1

    def reads_as_buffer(self, line: str) -> bool:
        """Of one line by itself, whichever of its quotes are stray ones."""
        bare = _cells(line.replace('"', ""), self.delimiter)
        if self.has_numbers(bare) or self.has_numbers(_cells(line, self.delimiter)):
            return True
        # Without its quotes, a cell that holds the delimiter moves the numbers along.
        return '"' in line and sum(bool(cell_readings(cell)) for cell in bare) >= len(NUMBERS)

    def is_repeated_by(self, row: Sequence[str]) -> bool:
        other = replace(self, titles=columns_of(row, self.delimiter))
        return other.columns == self.columns and other.unread.keys() <= self.unread.keys()

    def with_units(self, row: Sequence[str]) -> Self:
        """Joined to the next row, if that has only units or dashes."""
        units = dict(enumerate(plain(cell).strip("()[]-:\u2013\u2014 ") for cell in row))
        name, size = (units.get(self.columns[each].at, "") for each in ("id", "size"))
        if not row or is_comment(row) or ((name or size) and not LONE_UNIT.fullmatch(size)):
            return self
        titles = (title._replace(unit=units.get(title.at) or title.unit) for title in self.titles)
        return replace(self, line=self.line + 1, titles=tuple(titles))


def best_header(text: str) -> Header | None:
    """The last whole one before the first buffer, since a title may list the columns too."""
    lines, best = _first_lines(text), None
    for at, line in enumerate(lines):
        if best and not best.missing and at >= best.line and _may_be_a_buffer(line, best):
            break
        if found := min(_headers_at(lines, at), key=lambda h: len(h.missing), default=None):
            best = found if not best or len(found.missing) <= len(best.missing) else best
    return best if best and len(best.missing) <= 2 else None


def checked_header(header: Header, text: str) -> Header:
    """With the row of units under it, if there is one."""
    lines = _first_lines(text)
    if header.missing:
        is_open = header.first_line < header.line or lines[header.line - 1].count('"') % 2
        raise BadInput(
            f"The header on line {header.first_line} has no {' or '.join(header.missing)} column. "
            "A buffer list needs id, lower, upper and size."
            + (" Look for a stray quote in that line." if is_open else "")
        )
    for number in range(header.first_line + 1, header.line + 1):
        if header.reads_as_buffer(lines[number - 1]):
            raise stray_quote(header.first_line, number)
    for name, column in header.columns.items():
        others = [each for each in header.titles if each.name == name and each != column]
        if any(_is_ambiguous(each, column) for each in others):
            raise BadInput(f"The header on line {header.line} gives {name} twice. Remove one.")
    _check_titles(lines[: header.first_line - 1], header)
    below = lines[header.line : header.line + 1]
    if below and not _may_be_a_buffer(below[0], header):
        header = header.with_units(_cells(below[0], header.delimiter))
    _check_steps(header)
    return header


def stray_quote(opening_line: int, buffer_line: int) -> BadInput:
    return BadInput(
        f"A quote on line {opening_line} of the buffer list opens a cell that takes in line "
        f"{buffer_line}, which looks like a buffer. Remove the stray quote, or put the cell on one "
        "line."
    )


def is_comment(row: Sequence[str]) -> bool:
    return row[0].lstrip().startswith(_COMMENT_MARKS)


def _is_ambiguous(other: Column, read: Column) -> bool:
    """Sizes are compared row by row instead, and a second name is only a label."""
    if read.name in IN_BYTES and other.word != read.word:
        return False
    return other.rank == read.rank or read.name in ("gaps", "unit")


def _check_steps(header: Header) -> None:
    lower, upper = header.columns["lower"], header.columns["upper"]
    if "excl" in lower.unit:
        raise BadInput(
            f"The header on line {header.line} makes lower exclusive. Give the first live step."
        )
    if len({lower.time_unit, upper.time_unit} & _TIME_UNITS) > 1:
        raise BadInput(
            f"The header on line {header.line} has {quoted(lower.title)} and "
            f"{quoted(upper.title)}. Give both in one unit."
        )


def _check_titles(lines: list[str], header: Header) -> None:
    """Sorting a whole sheet moves its header down, and the buffers above must not be lost."""
    for number, line in enumerate(lines, 1):
        row, bare = (_cells(each, header.delimiter) for each in (line, line.replace('"', "")))
        is_header = row != bare and header.is_repeated_by(bare)
        if is_header and any(map(header.reads_as_buffer, lines[number:])):
            raise BadInput(f"The header on line {number} has a stray quote. Remove it.")
        if _is_buffer(row, header) or _is_buffer(bare, header):
            raise BadInput(
                f"Line {number} looks like a buffer, but the header is below it, on line "
                f"{header.line}. Move the header to the top, or start line {number} with #."
            )


def _is_buffer(row: Sequence[str], header: Header) -> bool:
    return all(map(cell_readings, header.number_cells(row))) and not is_comment(row)


def _first_lines(text: str) -> list[str]:
    return list(islice(io.StringIO(text[:_MOST_CHARACTERS], newline=""), _MOST_LINES))


def _headers_at(lines: list[str], at: int) -> Iterator[Header]:
    """A quoted title may go on over several lines. Excel's `sep=` line may name any delimiter.

    The known titles tell the delimiter. A dialect sniffer takes the comma in `id;Size, bytes`.
    """
    declared = re.match(r'"?sep=([^\w"\r\n\0])', lines[0], re.IGNORECASE)
    for delimiter in (declared[1] if declared else "") + _DELIMITERS:
        if delimiter in lines[at] or '"' in lines[at]:
            with suppress(csv.Error):
                reader = csv.reader(lines[at : at + 9], delimiter=delimiter, skipinitialspace=True)
                titles = columns_of(next(reader), delimiter)
                yield Header(at + 1, at + reader.line_num, delimiter, titles)


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))


def _may_be_a_buffer(line: str, header: Header) -> bool:
    """An open quote may start a name that goes on over lines."""
    cells = header.number_cells(_cells(line, header.delimiter))
    has_digits = any(map(str.isdigit, "".join(cells)))
    return has_digits or line.count('"') % 2 == 1 or header.reads_as_buffer(line)
