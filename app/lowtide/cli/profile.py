"""Live bytes over time, drawn in characters."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from lowtide.contract.quantities import format_bytes

_ROWS = 10
_MOST_COLUMNS = 120


@dataclass(frozen=True)
class Glyphs:
    fills: str
    """From an empty cell to a full one."""
    peak: str
    floor: str
    tick: str
    wall: str
    corner: str
    ground: str


BLOCKS = Glyphs(" ▁▂▃▄▅▆▇█", peak="▼", floor="╌", tick="┤", wall="│", corner="└", ground="─")
ASCII = Glyphs(" .#", peak="v", floor="-", tick="+", wall="|", corner="+", ground="-")


def drawn(profile_bytes: Sequence[int], floor_bytes: int, width: int, glyphs: Glyphs) -> list[str]:
    """Lines of at most `width` characters. A column shows the most in its span."""
    peak_bytes = max(profile_bytes)
    floor_row = _level(floor_bytes, peak_bytes, _ROWS) if floor_bytes < peak_bytes else _ROWS
    labels = {_ROWS: f"peak {format_bytes(peak_bytes)}"}
    if floor_bytes == peak_bytes:
        labels[_ROWS - 1] = "= floor"
    elif floor_bytes:
        floor_row = min(floor_row, _ROWS - 1)
        labels[floor_row] = f"floor {format_bytes(floor_bytes)}"
    margin = max(map(len, labels.values())) + 1
    columns = _resampled(profile_bytes, max(1, min(width - margin - 1, _MOST_COLUMNS)))

    lines = [" " * (margin + 1 + columns.index(peak_bytes)) + glyphs.peak]
    for row in range(_ROWS, 0, -1):
        cells = "".join(_cells(columns, peak_bytes, row, glyphs.fills))
        if row == floor_row:
            cells = cells.replace(" ", glyphs.floor)
        edge = glyphs.tick if row in (_ROWS, floor_row) else glyphs.wall
        lines.append(f"{labels.get(row, ''):>{margin - 1}} {edge}{cells}")
    lines.append(f"{'0':>{margin - 1}} {glyphs.corner}{glyphs.ground * len(columns)}")
    lines.append(" " * (margin + 1) + _time_axis(len(columns)))
    return [line[:width].rstrip() for line in lines]


def _resampled(spans: Sequence[int], count: int) -> list[int]:
    """A few spans are each given the same whole number of columns."""
    if len(spans) <= count:
        return [span for span in spans for _ in range(count // len(spans))]
    edges = (len(spans) * column // count for column in range(count + 1))
    return [max(spans[start:end]) for start, end in pairwise(edges)]


def _cells(columns: Sequence[int], peak_bytes: int, row: int, fills: str) -> Iterator[str]:
    full = len(fills) - 1
    for size_bytes in columns:
        level = _level(size_bytes, peak_bytes, _ROWS * full) - (row - 1) * full
        yield fills[max(0, min(level, full))]


def _level(size_bytes: int, peak_bytes: int, levels: int) -> int:
    """Rounded up, so that anything at all shows."""
    return -(-size_bytes * levels // peak_bytes)


def _time_axis(length: int) -> str:
    first, last = "first step", "last step"
    return first + last.rjust(length - len(first)) if length > len(first + last) else ""
