"""The geometry of the memory-over-time picture."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from lowtide.contract.quantities import format_bytes

_MOST_GRID_LINES = 5


@dataclass(frozen=True)
class GridLine:
    y: float
    label: str


@dataclass(frozen=True)
class Chart:
    """Two SVG outlines on one scale. Each run spans the full width, however many steps it has."""

    width: ClassVar[int] = 760
    height: ClassVar[int] = 220

    before: str
    after: str
    grid: tuple[GridLine, ...]


def memory_chart(before_bytes: Sequence[int], after_bytes: Sequence[int]) -> Chart:
    most_bytes = max([1, *before_bytes, *after_bytes])
    # A power of two, so that the labels are round in KiB, MiB and GiB.
    spacing_bytes = 1 << ((most_bytes - 1) // _MOST_GRID_LINES).bit_length()
    levels = range(0, most_bytes + spacing_bytes, spacing_bytes)
    top_bytes = levels[-1]
    return Chart(
        before=_outline(before_bytes, top_bytes),
        after=_outline(after_bytes, top_bytes),
        grid=tuple(GridLine(_y(level, top_bytes), format_bytes(level)) for level in levels),
    )


def _outline(profile_bytes: Sequence[int], top_bytes: int) -> str:
    stairs = (
        f"V{_y(live, top_bytes):g}H{Chart.width * done / len(profile_bytes):.1f}"
        for done, live in enumerate(profile_bytes, start=1)
    )
    return f"M0 {Chart.height}{''.join(stairs)}V{Chart.height}Z"


def _y(size_bytes: int, top_bytes: int) -> float:
    return round(Chart.height * (1 - size_bytes / top_bytes), 1)
