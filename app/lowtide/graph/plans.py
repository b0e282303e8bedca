"""A finished plan: its check, which shares no code with the solvers, and its files."""

import json
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lowtide.contract.errors import LowtideError
from lowtide.graph.buffers import NO_OFFSET, BufferList, peak_bytes
from lowtide.graph.formats.plan_csv import write_buffers
from lowtide.graph.layout import Layout
from lowtide.graph.lifetimes import Schedule

PLAN_VERSION = 1


class InvalidPlan(LowtideError):
    """The offsets do not make a usable arena."""


@dataclass(frozen=True, eq=False)
class Plan:
    """An offset for each buffer. `schedule` is empty when the input was a buffer list."""

    schedule: Schedule
    buffers: BufferList
    offsets: NDArray[np.int64]
    layout: Layout | None = None
    """For a model's arena. Lifetimes then count its steps, which go into bodies."""

    @property
    def step_nodes(self) -> Schedule:
        """The scheduled node that runs at each step."""
        return self.layout.outer_nodes(self.schedule) if self.layout else self.schedule

    @cached_property
    def peak_bytes(self) -> int:
        return peak_bytes(self.buffers)

    @cached_property
    def arena_bytes(self) -> int:
        ends = self.offsets + self.buffers.size
        return int(ends[self.buffers.occupying].max(initial=0))


def validate(plan: Plan, alignment: int) -> None:
    """Raise `InvalidPlan` unless every constraint is kept and no byte is held twice at once."""
    buffers, offsets = plan.buffers, plan.offsets
    if len(offsets) != len(buffers):
        raise InvalidPlan(f"The plan has {len(offsets)} offsets for {len(buffers)} buffers.")
    _check_offsets(plan, np.ones(len(buffers), dtype=np.bool_), alignment)


def validate_fixed(buffers: BufferList, alignment: int) -> None:
    """The same for the buffers with fixed offsets alone. If they pass, a valid plan exists."""
    if asked := buffers.constraints:
        _check_offsets(Plan((), buffers, asked.fixed), asked.fixed != NO_OFFSET, alignment)


def write_plan(plan: Plan, folder: Path, *, reuse: Mapping[str, list[int]] | None = None) -> None:
    """Write plan.json and plan.csv."""
    buffers = plan.buffers
    columns = (buffers.lower, buffers.upper, buffers.size, plan.offsets)
    placed = [
        {"id": name, "lower": lower, "upper": upper, "size": size, "offset": offset}
        for name, lower, upper, size, offset in zip(
            buffers.ids, *(column.tolist() for column in columns), strict=True
        )
    ]
    for row, gaps in buffers.gaps.items():
        placed[row]["gaps"] = [gap._asdict() for gap in gaps]
    document = {
        "version": PLAN_VERSION,
        "peak_bytes": plan.peak_bytes,
        "arena_bytes": plan.arena_bytes,
        "schedule": plan.schedule,
        "buffers": placed,
    }
    if plan.layout:
        document |= plan.layout.document(
            dict(zip(plan.buffers.ids, plan.offsets.tolist(), strict=True))
        )
    if reuse is not None:
        document["reuse"] = reuse
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "plan.json").write_text(json.dumps(document) + "\n", encoding="utf-8")
    write_buffers(plan.buffers, plan.offsets, folder / "plan.csv")


def _check_offsets(plan: Plan, among: NDArray[np.bool_], alignment: int) -> None:
    buffers, offsets = plan.buffers, plan.offsets
    faults = {
        "negative": offsets < 0,
        f"not a multiple of the alignment, {alignment}": offsets % alignment != 0,
    }
    if asked := buffers.constraints:
        faults["not a multiple of its own alignment"] = offsets % asked.alignment != 0
        faults["not its fixed offset"] = (asked.fixed != NO_OFFSET) & (offsets != asked.fixed)
    for fault, has_it in faults.items():
        for row in np.flatnonzero(has_it & among)[:1]:
            raise InvalidPlan(
                f"Buffer {buffers.ids[row]!r} is at offset {offsets[row]}, which is {fault}."
            )
    _check_disjoint(buffers.ids, _rectangles(plan, among & buffers.occupying))


def _rectangles(plan: Plan, among: NDArray[np.bool_]) -> NDArray[np.int64]:
    """Five rows: the buffer, its first and past-last step, and its first and past-last byte.

    Gaps are worked out afresh, so that a fault in what the packers were told shows up here.
    """
    buffers, offsets = plan.buffers, plan.offsets
    every = np.stack(
        (np.arange(len(buffers)), buffers.lower, buffers.upper, offsets, offsets + buffers.size)
    )
    cut = [each for row in buffers.gaps if among[row] for each in _around_gaps(plan, row)]
    whole = among & ~np.isin(every[0], list(buffers.gaps))
    return np.hstack((every[:, whole], np.array(cut, dtype=np.int64).reshape(-1, 5).T))


def _around_gaps(plan: Plan, row: int) -> Iterator[tuple[int, ...]]:
    buffer, offset, gaps = plan.buffers[row], int(plan.offsets[row]), plan.buffers.gaps[row]
    windows = {gap.lower: (gap.bottom, gap.top) for gap in gaps}
    borders = {buffer.lower, buffer.upper, *windows, *(gap.upper for gap in gaps)}
    for lower, upper in pairwise(sorted(borders)):
        bottom, top = windows.get(lower, (0, buffer.size))
        if bottom < top:
            yield row, lower, upper, offset + bottom, offset + top


def _check_disjoint(ids: tuple[str, ...], rectangles: NDArray[np.int64]) -> None:
    """Sweep through time. What is live is disjoint, so only a newcomer's neighbours matter."""
    rows, lower, upper, *extent = rectangles[:, np.argsort(rectangles[3], kind="stable")]
    start, end = (column.tolist() for column in extent)
    # Rectangles are numbered by their first byte. At each step, departures (~n) sort first.
    events = np.concatenate((~np.arange(len(rows)), np.arange(len(rows))))
    live: list[int] = []
    for event in events[np.lexsort((events, np.concatenate((upper, lower))))].tolist():
        if event < 0:
            del live[bisect_left(live, ~event)]
            continue
        at = bisect_left(live, event)
        for other in live[max(at - 1, 0) : at + 1]:
            if start[other] < end[event] and start[event] < end[other]:
                raise InvalidPlan(
                    f"Buffers {ids[rows[other]]!r} and {ids[rows[event]]!r} overlap "
                    f"at step {lower[event]}."
                )
        live.insert(at, event)
