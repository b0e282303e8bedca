"""Single CSV cells, as spreadsheets write and read them: numbers, names and gaps."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from itertools import pairwise

from lowtide.contract.quantities import readings
from lowtide.graph.buffers import Buffer, Gap
from lowtide.graph.formats.text import quoted

_MAX_MAGNITUDE = 2**62
_KEPT_AS_TEXT = re.compile(r'="([^"]*)"')
_SCIENTIFIC = re.compile(r"[.,](\d+)[eE]\+?(\d+)")
# Some spreadsheets trim a cell first, or take the full-width signs for the plain ones.
_FORMULA = re.compile(r"'*[=+\-@\s\uff1d\uff0b\uff0d\uff20]")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")
# Gaps are as in `3-5 8-9@0:16`. Word processors turn the hyphen into an en dash.
_GAP = re.compile(r"(-?\d{1,19})[-\u2013](-?\d{1,19})(?:@(\d{1,19}):(\d{1,19}))?")


@dataclass(frozen=True)
class Notation:
    """How one file writes numbers. Its cells are surveyed only if one could be read in two ways."""

    delimiter: str
    every_cell: Callable[[], Iterable[str]]

    def whole_number(self, title: str, cell: str, unit: int) -> int:
        """Read `1024`, `1,024`, `1024.0` or `1.024E+03`; else a ValueError says why not."""
        if (digits := cell.strip().removesuffix(".0")).isdecimal() and len(cell) < 19 and unit == 1:
            return int(digits)

        def refusal(fault: str) -> ValueError:
            return ValueError(f"{title} {quoted(cell.strip())} {fault}. Write it in plain digits")

        if not (values := cell_readings(cell)):
            raise refusal("is not a whole number" if cell.strip() else "is empty")
        if (match := _SCIENTIFIC.search(cell)) and int(match[2]) > len(match[1]):
            raise refusal("may have been rounded by a spreadsheet, which drops digits")
        if len(set(values.values())) == 1:
            number = next(iter(values.values())) * unit
        elif len(marks := self._decimal_marks(cell, unit)) == 1:
            number = values[min(marks)] * unit
        else:
            raise refusal("could have decimals or a thousands separator, and the file doesn't tell")
        if abs(number) > _MAX_MAGNITUDE:
            raise refusal("is too large")
        if number != int(number):
            raise refusal(f"is not a whole number{'' if unit == 1 else ' of bytes'}")
        return int(number)

    def _decimal_marks(self, cell: str, unit: int) -> set[str]:
        if self._shown_marks or unit > 1:
            return self._shown_marks
        if self.delimiter == ",":  # Its writer has decimal points, so only a comma is a separator.
            return {"."} if "," in cell else set()
        return self._likely_marks

    @cached_property
    def _survey(self) -> list[dict[str, Decimal]]:
        return [cell_readings(c) for c in {c for c in self.every_cell() if "." in c or "," in c}]

    @cached_property
    def _shown_marks(self) -> set[str]:
        """The decimal marks without which some cell is no number, as `1.048.576` or `3,0`."""
        return {mark for values in self._survey if len(values) == 1 for mark in values}

    @cached_property
    def _likely_marks(self) -> set[str]:
        """Those without which some cell is not whole, as `2.048`."""
        wholes = ([m for m, n in values.items() if n == int(n)] for values in self._survey)
        return {marks[0] for marks in wholes if len(marks) == 1}


def cell_readings(cell: str) -> dict[str, Decimal]:
    """Also of a number that was kept as text, as `'12` or `="12"`."""
    return readings(unwrapped(cell).removeprefix("'"))


def unwrapped(cell: str) -> str:
    """Without its padding, or the `="..."` that stops a spreadsheet from converting it."""
    cell = cell.strip()
    return match[1] if cell.startswith("=") and (match := _KEPT_AS_TEXT.fullmatch(cell)) else cell


def as_text(name: str) -> str:
    """Put an apostrophe before what a spreadsheet would run as a formula, or a reader trim."""
    return f"'{name}" if _needs_guard(name) else name


def from_text(cell: str) -> str:
    """Undo `as_text`."""
    if "'" in cell and (guarded := cell.lstrip()).startswith("'") and _needs_guard(guarded[1:]):
        return guarded[1:]
    return unwrapped(cell)


def _needs_guard(name: str) -> bool:
    return name[-1:].isspace() or bool(
        _FORMULA.match(name) and not _NEGATIVE_NUMBER.fullmatch(name)
    )


def read_gaps(cell: str, buffer: Buffer, past_end: int) -> tuple[Gap, ...]:
    """In order of time, without the empty ones; else a ValueError says what is wrong."""
    every = (_gap(text, buffer, past_end) for text in cell.split())
    gaps = sorted(gap for gap in every if gap.lower < gap.upper)
    for earlier, later in pairwise(gaps):
        if later.lower < earlier.upper:
            raise ValueError(f"two gaps both cover step {later.lower}. Merge or shorten them")
    return tuple(gaps)


def written_gaps(gaps: Iterable[Gap]) -> str:
    return " ".join(
        f"{lower}-{upper}@{bottom}:{top}" if bottom < top else f"{lower}-{upper}"
        for lower, upper, bottom, top in gaps
    )


def _gap(text: str, buffer: Buffer, past_end: int) -> Gap:
    if not (match := _GAP.fullmatch(text)):
        raise ValueError(
            f"the gap {quoted(text)} is not like 3-5 or 3-5@0:16. Put spaces between gaps, "
            "and in a spreadsheet make the column text, or it turns them into dates"
        )
    lower, upper, bottom, top = map(int, match.groups("0"))
    if not buffer.lower <= lower <= upper + past_end <= buffer.upper:
        raise ValueError(
            f"the gap {quoted(text)} runs backwards or outside the buffer's lifetime. "
            "Give steps of that lifetime, the earlier first"
        )
    if not bottom <= top <= buffer.size:
        raise ValueError(
            f"the window of the gap {quoted(text)} runs backwards or outside the buffer. "
            f"Give bytes from 0 to {buffer.size}, the lower first"
        )
    return Gap(lower, upper + past_end, bottom, top)
