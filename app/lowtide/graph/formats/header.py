"""The header of a buffer list: where it is, what separates its cells, and what they mean."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple, Self

from lowtide.contract.errors import BadInput
from lowtide.contract.quantities import plain
from lowtide.graph.formats.cells import cell_readings, unwrapped
from lowtide.graph.formats.text import quoted

NUMBERS = ("lower", "upper", "size")
OPTIONAL = ("alignment", "offset", "hint", "gaps")
_COMMENT_MARKS = ("#", "//", "```")

_DELIMITERS = ",;\t| "
_MOST_LINES = 200
_MOST_CHARACTERS = 2**16
_NAMES = {name: name for name in ("id", *NUMBERS, *OPTIONAL)}
_NAMES |= {"buffer": "id", "buffer id": "id", "begin": "lower", "start": "lower", "end": "upper"}
_LOOSE_NAMES = {"name": "id", "bytes": "size", "buffer size": "size"}
_BYTES = {"": 1, "b": 1, "byte": 1, "bytes": 1, "kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30}
_UNIT = r"[kmg]?i?b|bytes?|steps?|bound|(?:in|ex)clusive"
_TITLE = re.compile(rf"(.*?)(?: ?[(\[](.*)[)\]]|(?: in|,| ?/)? ?\b({_UNIT}))?")
_LONE_UNIT = re.compile(rf"[(\[].*|{_UNIT}", re.IGNORECASE)


class Column(NamedTuple):
    at: int
    word: str
    unit: str

    @property
    def name(self) -> str | None:
        return _NAMES.get(self.word) or _LOOSE_NAMES.get(self.word)

    @property
    def rank(self) -> tuple[bool, bool, bool]:
        """Of two columns for one thing, the plainer is read: `size` before `size (MiB)`."""
        return self.word not in _NAMES, _BYTES.get(self.unit) != 1, bool(self.unit)


@dataclass(frozen=True)
class Header:
    line: int
    """Its last one. The rows come after it."""
    delimiter: str
    titles: tuple[Column, ...]

    @cached_property
    def columns(self) -> dict[str, Column]:
        plainest_last = sorted(self.titles, key=lambda column: column.rank, reverse=True)
        return {name: column for column in plainest_last if (name := column.name)}

    @property
    def missing(self) -> list[str]:
        return [name for name in ("id", *NUMBERS) if name not in self.columns]

    @property
    def past_end(self) -> int:
        """MiniMalloc's `end` is the last live step, where `upper` is the first dead one."""
        _, word, unit = self.columns["upper"]
        return int("incl" in unit or (word == "end" and "excl" not in unit))

    def unit_bytes(self, name: str) -> int:
        if (unit := self.columns[name].unit) not in _BYTES:
            raise BadInput(
                f"The header on line {self.line} gives {name} in {quoted(unit)}, which is no "
                "certain number of bytes. Give it in bytes, KiB, MiB or GiB."
            )
        return _BYTES[unit]

    def number_cells(self, row: Sequence[str]) -> list[str]:
        """The row's lower, upper and size."""
        places = (self.columns[name].at for name in NUMBERS)
        return [row[at].strip() if at < len(row) else "" for at in places]

    def is_repeated_by(self, row: Sequence[str]) -> bool:
        return replace(self, titles=_titles(row, self.delimiter)).columns == self.columns

    def with_units(self, row: Sequence[str]) -> Self:
        """Joined to the next row, if that has only units or dashes."""
        units = dict(enumerate(plain(cell).strip("()[]-:\u2013\u2014 ") for cell in row))
        name, size = (units.get(self.columns[each].at, "") for each in ("id", "size"))
        if (name or size) and not _LONE_UNIT.fullmatch(size):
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
    if header.missing:
        raise BadInput(
            f"The header on line {header.line} has no {' or '.join(header.missing)} column. "
            "A buffer list needs id, lower, upper and size."
        )
    for name, column in header.columns.items():
        if sum((each.name, each.rank) == (name, column.rank) for each in header.titles) > 1:
            raise BadInput(f"The header on line {header.line} gives {name} twice. Remove one.")
    if "excl" in header.columns["lower"].unit:
        raise BadInput(
            f"The header on line {header.line} makes lower exclusive. Give the first live step."
        )
    lines = _first_lines(text)
    _check_titles(lines[: header.line - 1], header)
    below = lines[header.line : header.line + 1]
    if below and not _may_be_a_buffer(below[0], header):
        return header.with_units(_cells(below[0], header.delimiter))
    return header


def is_comment(row: Sequence[str]) -> bool:
    return row[0].lstrip().startswith(_COMMENT_MARKS)


def _check_titles(lines: list[str], header: Header) -> None:
    """Sorting a whole sheet moves its header down, and the buffers above must not be lost."""
    for number, line in enumerate(lines, 1):
        row = _cells(line, header.delimiter)
        if all(map(cell_readings, header.number_cells(row))) and not is_comment(row):
            raise BadInput(
                f"Line {number} looks like a buffer, but the header is below it, on line "
                f"{header.line}. Move the header to the top, or start line {number} with #."
            )


def _first_lines(text: str) -> list[str]:
    return list(islice(io.StringIO(text[:_MOST_CHARACTERS], newline=""), _MOST_LINES))


def _headers_at(lines: list[str], at: int) -> Iterator[Header]:
    """A quoted title may go on over several lines. Excel's `sep=` line may name any delimiter."""
    declared = re.match(r'"?sep=([^\w"\r\n\0])', lines[0], re.IGNORECASE)
    for delimiter in (declared[1] if declared else "") + _DELIMITERS:
        if delimiter in lines[at] or '"' in lines[at]:
            with suppress(csv.Error):
                reader = csv.reader(lines[at : at + 9], delimiter=delimiter, skipinitialspace=True)
                titles = _titles(next(reader), delimiter)
                yield Header(at + reader.line_num, delimiter, titles)


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))


def _may_be_a_buffer(line: str, header: Header) -> bool:
    """An open quote may start a name that goes on over lines."""
    cells = header.number_cells(_cells(line, header.delimiter))
    return line.count('"') % 2 == 1 or any(map(str.isdigit, "".join(cells)))


def _titles(row: Sequence[str], delimiter: str) -> tuple[Column, ...]:
    cells: list[str] = []
    for cell in row:
        if delimiter == " " and cells and (cells[-1] == "#" or _LONE_UNIT.fullmatch(cell)):
            cells[-1] += f" {cell}"
        else:
            cells.append(cell)
    return tuple(_column(at, cell) for at, cell in enumerate(cells))


def _column(at: int, cell: str) -> Column:
    title = plain(re.sub(r"[_-]", " ", unwrapped(cell))).strip("#'\"*`: ")
    if title in _LOOSE_NAMES or not (match := _TITLE.fullmatch(title[:200])):
        return Column(at, title, "")
    return Column(at, match[1], (match[2] or match[3] or "").strip().removeprefix("in "))
