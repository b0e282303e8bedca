"""The rows of a buffer list, apart from the notes, repeated headers and totals among them."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice

from lowtide.contract.errors import BadInput
from lowtide.contract.quantities import plain
from lowtide.graph.formats.cells import cell_readings
from lowtide.graph.formats.header import NUMBERS, OPTIONAL, Header, is_comment
from lowtide.graph.formats.text import quoted

_TOTAL = re.compile(
    r"((grand|sub) ?-?)?(totals?|totale|totaal|sum|summe|somme|suma|gesamt|итого|合计|合計|합계)"
    r"( (size|bytes))? ?:?"
)


def rows_of(text: str, header: Header) -> Iterator[tuple[int, list[str]]]:
    """Each row that says anything, with its line number."""
    lines = islice(io.StringIO(text, newline=""), header.line, None)
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True)
    width = len(header.titles)
    titled = max(title.at for title in header.titles if title.word) + 1
    try:
        for row in reader:
            line = header.line + reader.line_num
            if (len(row) > width or any(row[titled:])) and not is_comment(row):
                _check_width(row, header, line)
            if "".join(row).strip():
                yield line, row
    except csv.Error as error:
        raise BadInput(
            f"Line {header.line + reader.line_num} of the buffer list is not CSV ({error}). "
            "Look for an unclosed quote above it."
        ) from error


def is_aside(row: Sequence[str], header: Header) -> bool:
    """For a row that is no buffer: a comment, or the header again, as where files were joined."""
    has_numbers = sum(bool(cell_readings(cell)) for cell in header.number_cells(row)) > 1
    return (is_comment(row) and not has_numbers) or header.is_repeated_by(row)


def is_bare_total(row: Sequence[str], header: Header) -> bool:
    """It says so, and has no step at which a buffer could start or end."""
    lower, upper, _ = header.number_cells(row)
    return not (cell_readings(lower) or cell_readings(upper)) and any(map(is_total, row))


def is_total(label: str) -> bool:
    return _TOTAL.fullmatch(plain(label)) is not None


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
