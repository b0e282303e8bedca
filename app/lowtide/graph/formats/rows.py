"""The rows of a buffer list, apart from the notes, repeated headers and totals among them."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice

from lowtide.contract.errors import BadInput
from lowtide.contract.quantities import plain
from lowtide.graph.formats.cells import cell_readings
from lowtide.graph.formats.columns import NUMBERS, OPTIONAL
from lowtide.graph.formats.header import Header, is_comment, stray_quote
from lowtide.graph.formats.text import quoted

_LINE_BREAK = re.compile(r"[\r\n]")
_TOTAL = re.compile(
    r"((grand|sub) ?-?)?(totals?|totale|totaal|sum|summe|somme|suma|gesamt|итого|合计|合計|합계)"
    r"( (size|bytes))? ?:?"
)


def rows_of(text: str, header: Header) -> Iterator[tuple[int, list[str]]]:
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


def is_aside(row: Sequence[str], header: Header) -> bool:
    """For a row that is no buffer: a comment, or the header again, as where files were joined."""
    return (is_comment(row) and not header.has_numbers(row)) or header.is_repeated_by(row)


def is_bare_total(row: Sequence[str], header: Header) -> bool:
    """It says so, and has no step at which a buffer could start or end."""
    lower, upper, _ = header.number_cells(row)
    return not (cell_readings(lower) or cell_readings(upper)) and any(map(is_total, row))


def hides_numbers(row: Sequence[str], header: Header) -> bool:
    """Stray quotes around a buffer's numbers can make it pass for a comment or a total."""
    bare = (cell.replace('"', "") for cell in row)
    split = ([cell] if cell_readings(cell) else cell.split(header.delimiter) for cell in bare)
    return not header.has_numbers(row) and header.has_numbers([*chain.from_iterable(split)])


def is_total(label: str) -> bool:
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
