"""What the title of a buffer list's column says: the quantity, and its unit.

A second column for a quantity, as `bytes` beside `size`, must agree with the first.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from lowtide.contract.quantities import plain
from lowtide.graph.formats.cells import cell_readings, unwrapped
from lowtide.graph.formats.unread import words

NUMBERS = ("lower", "upper", "size")
OPTIONAL = ("alignment", "offset", "hint", "gaps")
IN_BYTES = ("size", "alignment", "offset", "hint")
BYTES = {"": 1, "b": 1, "byte": 1, "bytes": 1, "kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30}
"""By unit. kB and MB are missing, since tools disagree on them."""

_NAMES = {name: name for name in ("id", *NUMBERS, *OPTIONAL, "unit")}
_NAMES |= {"buffer": "id", "buffer id": "id", "begin": "lower", "start": "lower", "end": "upper"}
_LOOSE_NAMES = {"name": "id", "align": "alignment", "units": "unit", "size unit": "unit"}
_LOOSE_NAMES |= dict.fromkeys(
    ("bytes", "nbytes", "n bytes", "num bytes", "total bytes", "byte size", "buffer size"), "size"
)
_UNIT = r"[kmg]?i?b|bytes?|steps?|bound|(?:in|ex)clusive"
_TITLE = re.compile(rf"(.*?)(?: ?[(\[](.*)[)\]]|(?: in|,| ?/)? ?\b({_UNIT}))?")
_STEPS = re.compile(r"steps?|bound|\b(?:in|ex)cl\w*|\W")
LONE_UNIT = re.compile(rf"[(\[].*|{_UNIT}", re.IGNORECASE)

_WITH_UNIT = re.compile(r"(.*?) ?([kmg]?i?b|bytes?)?", re.DOTALL)
_EITHER = {f"{prefix}b": (1000**power, 1024**power) for power, prefix in enumerate("kmg", 1)}
_FACTORS = {unit: (size,) for unit, size in BYTES.items()} | _EITHER


class Column(NamedTuple):
    at: int
    word: str
    unit: str

    @property
    def name(self) -> str | None:
        return _NAMES.get(self.word) or _LOOSE_NAMES.get(self.word)

    @property
    def title(self) -> str:
        return f"{self.word} ({self.unit})" if self.unit else self.word

    @property
    def rank(self) -> tuple[bool, bool, bool]:
        """Of two columns for one thing, the plainer is read: `size` before `size (MiB)`."""
        return BYTES.get(self.unit) != 1, self.word not in _NAMES, bool(self.unit)

    @property
    def has_unit(self) -> bool:
        return bool(self.unit) or "byte" in self.word

    @property
    def time_unit(self) -> str:
        """Of a column of steps. It is empty for plain steps."""
        return _STEPS.sub("", self.unit)

    @property
    def past_end(self) -> int:
        """MiniMalloc's `end` is the last live step, where `upper` is the first dead one."""
        is_last = "incl" in self.unit or (self.word == "end" and "excl" not in self.unit)
        return int(self.name == "upper" and is_last)

    def cell(self, row: Sequence[str]) -> str:
        return row[self.at] if self.at < len(row) else ""


def columns_of(row: Sequence[str], delimiter: str) -> tuple[Column, ...]:
    cells: list[str] = []
    for cell in row:
        if delimiter == " " and cells and (cells[-1] == "#" or _is_unit_of(cell, cells[-1])):
            cells[-1] += f" {cell}"
        else:
            cells.append(cell)
    return tuple(_column(at, cell) for at, cell in enumerate(cells))


def _is_unit_of(cell: str, title: str) -> bool:
    """In `id lower upper bytes`, the last word is a title and no unit."""
    is_size = _column(0, cell).name == "size" and _column(0, title).name not in IN_BYTES
    return LONE_UNIT.fullmatch(cell) is not None and not is_size


def _column(at: int, cell: str) -> Column:
    title = words(unwrapped(cell)).strip("#'\"*`: ")
    if title in _LOOSE_NAMES or not (match := _TITLE.fullmatch(title[:200])):
        return Column(at, title, "")
    return Column(at, match[1], (match[2] or match[3] or "").strip().removeprefix("in "))


def is_comparable(column: Column, read: Column) -> bool:
    """`size (elements)` is another quantity than `size`, and `start (ms)` than `lower`."""
    if column.name in IN_BYTES:
        return column.unit in _FACTORS
    return column.name in ("lower", "upper") and column.time_unit == read.time_unit


def agrees(column: Column, cell: str, value: int, row_unit: str) -> bool:
    """A cell without digits says nothing, and one in a larger unit may be rounded."""
    if not any(map(str.isdigit, cell)):
        return True
    if column.name not in IN_BYTES:
        return value - column.past_end in cell_readings(cell).values()
    match = _WITH_UNIT.fullmatch(plain(cell[:200]))
    digits, unit = match.groups("") if match else ("", "")
    factors = _FACTORS.get(unit or (column.unit if column.has_unit else row_unit), ())
    return any(
        abs(number * factor - value) < max(1, factor * 10 ** int(number.as_tuple().exponent))
        for number in cell_readings(digits).values()
        for factor in factors
    )
