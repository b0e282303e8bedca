"""A finished plan: its check, which shares no code with the solvers, and its files."""

import json
from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lowtide.contract.errors import LowtideError
from lowtide.graph.buffers import BufferList, peak_bytes
from lowtide.graph.formats.buffer_csv import write_buffers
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

    @cached_property
    def peak_bytes(self) -> int:
        return peak_bytes(self.buffers)

    @cached_property
    def arena_bytes(self) -> int:
        ends = self.offsets + self.buffers.size
        return int(ends[self.buffers.occupying].max(initial=0))


def validate(plan: Plan, alignment: int) -> None:
    """Raise `InvalidPlan` unless offsets are aligned and buffers live together share no byte."""
    buffers, offsets = plan.buffers, plan.offsets
    if len(offsets) != len(buffers):
        raise InvalidPlan(f"The plan has {len(offsets)} offsets for {len(buffers)} buffers.")
    if (misplaced := np.flatnonzero((offsets < 0) | (offsets % alignment != 0))).size:
        row = misplaced[0]
        raise InvalidPlan(
            f"Buffer {buffers.ids[row]!r} is at offset {offsets[row]}, "
            f"which is negative or not a multiple of {alignment}."
        )
    _check_disjoint(plan)


def write_plan(plan: Plan, folder: Path) -> None:
    """Write plan.json and plan.csv."""
    placed = zip(plan.buffers, plan.offsets.tolist(), strict=True)
    document = {
        "version": PLAN_VERSION,
        "peak_bytes": plan.peak_bytes,
        "arena_bytes": plan.arena_bytes,
        "schedule": plan.schedule,
        "buffers": [{**buffer._asdict(), "offset": offset} for buffer, offset in placed],
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "plan.json").write_text(json.dumps(document) + "\n", encoding="utf-8")
    write_buffers(plan.buffers, plan.offsets, folder / "plan.csv")


def _check_disjoint(plan: Plan) -> None:
    """Sweep through time. The live buffers are disjoint, so only a newcomer's neighbours matter."""
    buffers = plan.buffers
    start, end = plan.offsets.tolist(), (plan.offsets + buffers.size).tolist()
    rows = np.flatnonzero(buffers.occupying)
    # The stable sort puts a step's departures ahead of its arrivals.
    events = np.argsort(np.concatenate((buffers.upper[rows], buffers.lower[rows])), kind="stable")
    live: list[int] = []
    arrivals = (events >= len(rows)).tolist()
    for row, arrives in zip(np.tile(rows, 2)[events].tolist(), arrivals, strict=True):
        at = bisect_left(live, start[row], key=start.__getitem__)
        if not arrives:
            del live[at]
            continue
        for other in live[max(at - 1, 0) : at + 1]:
            if start[other] < end[row] and start[row] < end[other]:
                raise InvalidPlan(
                    f"Buffers {buffers.ids[other]!r} and {buffers.ids[row]!r} overlap "
                    f"at step {buffers.lower[row]}."
                )
        live.insert(at, row)
