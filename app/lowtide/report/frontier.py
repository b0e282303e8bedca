"""What less memory costs: the points that a job found, and the geometry of their picture."""

import math
from dataclasses import dataclass
from typing import Literal

from lowtide.contract.options import Options, allowed_overhead
from lowtide.contract.quantities import format_bytes
from lowtide.contract.results import FrontierPoint, Result
from lowtide.report.axes import Tick, byte_levels, round_spacing

Role = Literal["reference", "chosen", "found"]

HEIGHT_PIXELS = 260
_MOST_GRID_LINES = 6
_LEAST_OVERHEAD_SPAN = 0.02
_LOGARITHMIC_RATIO = 8
_MARGIN = 0.06
_LIMIT_REACH = 4
"""A limit that is this many times beyond every point would squash them, and is only stated."""


@dataclass(frozen=True)
class Point:
    memory_bytes: int
    overhead: float
    role: Role

    def is_at(self, found: FrontierPoint) -> bool:
        return self.memory_bytes == found.peak_bytes and abs(self.overhead - found.overhead) < 1e-4


@dataclass(frozen=True)
class Frontier:
    points: list[Point]
    """The most memory first."""

    @property
    def efficient(self) -> list[Point]:
        """Those that no other beats in both respects, the cheapest first."""
        kept: list[Point] = []
        for point in sorted(self.points, key=lambda each: (each.overhead, each.memory_bytes)):
            if not kept or point.memory_bytes < kept[-1].memory_bytes:
                kept.append(point)
        return kept


@dataclass(frozen=True)
class Dot:
    x: float
    y: float
    point: Point


@dataclass(frozen=True)
class Plot:
    """Overhead runs to the right, in percent of the width. Memory runs up, in pixels."""

    dots: list[Dot]
    stairs: str
    overheads: list[Tick]
    levels: list[Tick]
    budget: Tick | None
    limit: Tick | None
    is_logarithmic: bool


def frontier_of(result: Result) -> Frontier | None:
    if len(result.frontier) < 2:
        return None
    before, after = result.planned.before, result.planned.after
    marks = [
        Point(before.peak_bytes, 0.0, "reference"),
        Point(after.peak_bytes, after.overhead, "chosen"),
    ]
    found = (
        Point(each.peak_bytes, each.overhead, "found")
        for each in result.frontier
        if not any(mark.is_at(each) for mark in marks)
    )
    return Frontier(sorted([*marks, *found], key=lambda point: -point.memory_bytes))


def why_no_frontier(result: Result, options: Options) -> str:
    if result.kind == "buffers":
        return "A buffer list has no costs to trade: only its offsets are chosen."
    if result.plan_reused:
        return "An earlier search's choice was reused. To search again, turn the option cache off."
    if result.kind == "onnx" and options.target == "onnxruntime":
        return "Only the winner is measured. The advice has estimates for other options."
    reasons = {each.name: each.reason for each in result.strategy.disabled}
    if "recompute" in reasons:
        return f"It comes from the recompute pass, which was left out. {reasons['recompute']}"
    if result.kind == "onnx":
        return "It is not worked out for a model with loops or with values written in place."
    return "No schedule was found that trades cost for a lower peak."


def plot_of(frontier: Frontier, budget_bytes: int | None, options: Options) -> Plot:
    limit = allowed_overhead(options)
    overheads = [0.0, _LEAST_OVERHEAD_SPAN, *(point.overhead for point in frontier.points)]
    shows_limit = limit <= max(_LIMIT_REACH * max(overheads), allowed_overhead(Options()))
    across = _Across(min(overheads), max(*overheads, limit if shows_limit else 0))
    sizes = [point.memory_bytes for point in frontier.points]
    up = _Up.spanning([*sizes, budget_bytes] if budget_bytes else sizes)
    first, *corners = ((across.x(p.overhead), up.y(p.memory_bytes)) for p in frontier.efficient)
    return Plot(
        dots=[Dot(across.x(p.overhead), up.y(p.memory_bytes), p) for p in frontier.points],
        stairs=f"M{first[0]} {first[1]}{''.join(f'H{x}V{y}' for x, y in corners)}H100",
        overheads=across.ticks(),
        levels=[Tick(up.y(size), format_bytes(size)) for size in up.levels()],
        budget=Tick(up.y(budget_bytes), format_bytes(budget_bytes)) if budget_bytes else None,
        limit=Tick(across.x(limit), _percent(limit)) if shows_limit else None,
        is_logarithmic=up.bottom_bytes > 0,
    )


@dataclass(frozen=True)
class _Across:
    least: float
    most: float

    def x(self, overhead: float) -> float:
        share = (overhead - self.least) / (self.most - self.least)
        return round(100 * (_MARGIN + share * (1 - 2 * _MARGIN)), 2)

    def ticks(self) -> list[Tick]:
        spacing = round_spacing(self.most - self.least, _MOST_GRID_LINES)
        counts = range(math.ceil(self.least / spacing), int(self.most / spacing + 1e-9) + 1)
        return [Tick(self.x(n * spacing), _percent(n * spacing)) for n in counts]


@dataclass(frozen=True)
class _Up:
    """Logarithmic, unless it starts from 0."""

    bottom_bytes: int
    top_bytes: int

    @classmethod
    def spanning(cls, sizes: list[int]) -> "_Up":
        least, most = min(sizes), max(*sizes, 1)
        is_wide = least > 1 and most > _LOGARITHMIC_RATIO * least
        return cls(1 << (least * 3 // 4).bit_length() - 1 if is_wide else 0, most)

    def y(self, size_bytes: int) -> float:
        share = size_bytes / self.top_bytes
        if bottom := self.bottom_bytes:
            share = math.log(size_bytes / bottom, self.top_bytes / bottom)
        return round(HEIGHT_PIXELS * (1 - share * (1 - 2 * _MARGIN)), 1)

    def levels(self) -> list[int]:
        if not self.bottom_bytes:
            return list(byte_levels(self.top_bytes, _MOST_GRID_LINES))
        doublings = (self.top_bytes // self.bottom_bytes).bit_length()
        stride = math.ceil(doublings / _MOST_GRID_LINES)
        return [self.bottom_bytes << n for n in range(0, doublings, stride)]


def _percent(share: float) -> str:
    return f"{100 * share:+g}%" if share else "0%"
