"""The geometry of memory over time: a panel for each run, stacked by colour, on one scale."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from lowtide.contract.quantities import format_bytes
from lowtide.report.axes import Tick, byte_levels
from lowtide.report.palette import COLOURS, ColouredRun, Palette

_TALLEST_PIXELS = 190
_MOST_SPANS = 500
_MOST_GRID_LINES = 5
_LEAST_PIXELS_APART = 14
_MOST_NAME_CHARACTERS = 200


@dataclass(frozen=True)
class Panel:
    """A run spans the full width, however many steps it has. A span shows its fullest step."""

    title: str
    height: float
    spans: int
    outlines: dict[int, str]
    """By colour, the topmost first. Each reaches down to 0, and the next is drawn over it."""
    grid: list[Tick]
    arenas: list[Tick]
    peak: Tick
    first_step: int
    last_step: int
    readings: list[tuple[str, str]]
    """For each span, what the pointer shows."""


def panels_of(palette: Palette) -> list[Panel]:
    before, after = palette.before.run.plan, palette.after.run.plan
    if not (top_bytes := max(before.peak_bytes, after.peak_bytes)):
        return []
    if palette.after.run.graph is None:  # Lifetimes are given, so only the arena has changed.
        arenas = {"arena before": before.arena_bytes, "arena after": after.arena_bytes}
        return [_panel("Live", palette.after, max(arenas.values()), arenas)]
    return [
        _panel("Before", palette.before, top_bytes, {}),
        _panel("After", palette.after, top_bytes, {}),
    ]


def _panel(title: str, coloured: ColouredRun, top_bytes: int, arenas: dict[str, int]) -> Panel:
    timeline, peak_bytes = coloured.run.timeline, coloured.run.plan.peak_bytes
    scale = _TALLEST_PIXELS / top_bytes
    height = round(max([peak_bytes, *arenas.values()]) * scale, 1)

    def level(size_bytes: int, label: str) -> Tick:
        return Tick(round(height - size_bytes * scale, 1), label)

    moments = _fullest_moments(timeline.live_bytes)
    tops = _stacked_bytes(coloured, moments)
    return Panel(
        title=title,
        height=height,
        spans=len(moments),
        outlines={
            colour: _outline(height - tops[colour] * scale, height)
            for colour in reversed(range(COLOURS))
            if (tops[colour] > (tops[colour - 1] if colour else 0)).any()
        },
        grid=[
            level(size, format_bytes(size))
            for size in byte_levels(top_bytes, _MOST_GRID_LINES)
            if size * scale <= height + 0.1
        ],
        arenas=_apart(
            [level(size, f"{name}: {format_bytes(size)}") for name, size in arenas.items()]
        ),
        peak=Tick(
            round(100 * (moments.searchsorted(timeline.peak_moment) + 0.5) / len(moments), 2),
            format_bytes(peak_bytes),
        ),
        first_step=int(timeline.steps[0]),
        last_step=int(timeline.steps[-1]) - 1,
        readings=[_reading(coloured, moment) for moment in moments.tolist()],
    )


def _fullest_moments(live_bytes: NDArray[np.int64]) -> NDArray[np.int64]:
    spans = min(len(live_bytes), _MOST_SPANS)
    edges = (len(live_bytes) * span // spans for span in range(spans + 1))
    return np.array([start + live_bytes[start:end].argmax() for start, end in pairwise(edges)])


def _stacked_bytes(coloured: ColouredRun, moments: NDArray[np.int64]) -> NDArray[np.int64]:
    """For each colour and moment, the bytes live in that colour and those below it."""
    timeline = coloured.run.timeline
    colours = coloured.colours[coloured.piece_origins]
    change = np.zeros((COLOURS, len(moments) + 1), np.int64)
    np.add.at(change, (colours, moments.searchsorted(timeline.pieces.lower)), timeline.held_bytes)
    np.add.at(change, (colours, moments.searchsorted(timeline.pieces.upper)), -timeline.held_bytes)
    return change.cumsum(axis=1).cumsum(axis=0)[:, :-1]


def _outline(levels: NDArray[np.float64], floor: float) -> str:
    levels = levels.round(1)
    ends = np.flatnonzero(np.diff(levels, append=np.inf))
    stairs = zip(levels[ends].tolist(), ends.tolist(), strict=True)
    return f"M0 {floor:g}{''.join(f'V{y:g}H{end + 1}' for y, end in stairs)}V{floor:g}Z"


def _apart(lines: list[Tick]) -> list[Tick]:
    """Lines whose labels would collide share one."""
    if len(lines) == 2 and abs(lines[0].at - lines[1].at) < _LEAST_PIXELS_APART:
        upper, lower = sorted(lines, key=lambda line: line.at)
        return [Tick(upper.at, f"{lines[0].label}, {lines[1].label}"), Tick(lower.at, "")]
    return lines


def _reading(coloured: ColouredRun, moment: int) -> tuple[str, str]:
    timeline, names = coloured.run.timeline, coloured.run.inner_names
    reading = f"{format_bytes(int(timeline.live_bytes[moment]))} at step {timeline.steps[moment]:,}"
    return reading, names[moment][-_MOST_NAME_CHARACTERS:] if names else ""
