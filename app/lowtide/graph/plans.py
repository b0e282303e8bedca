"""A finished plan: its check, which shares no code with the solvers, and its files."""

import csv
import json
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, ValidationError

from lowtide.contract.errors import BadInput, LowtideError
from lowtide.graph.buffers import MAX_TOTAL_BYTES, NO_OFFSET, Buffer, BufferList, peak_bytes
from lowtide.graph.formats.cells import as_text, written_gaps
from lowtide.graph.formats.text import decoded
from lowtide.graph.layout import Layout, Place, Step
from lowtide.graph.lifetimes import Schedule

PLAN_VERSION = 1

_Count = Annotated[int, Field(ge=0, le=MAX_TOTAL_BYTES)]
_FIX = "Optimize the model again, or name its model.onnx in place of the folder."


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


def write_buffers(buffers: BufferList, offsets: NDArray[np.int64], path: Path) -> None:
    """Writes placed buffers as MiniMalloc's CSV, safe to open in a spreadsheet."""
    with path.open("w", encoding="utf-8", newline="") as file:
        plain = csv.writer(file, lineterminator="\n")
        # The csv module leaves a lone carriage return bare, and some spreadsheets split at ";".
        guarded = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
        columns = _written_columns(buffers) | {"offset": offsets.tolist()}
        plain.writerow(columns)
        for row in zip(*columns.values(), strict=True):
            (plain if row[0].isprintable() and ";" not in row[0] else guarded).writerow(row)


def _written_columns(buffers: BufferList) -> dict[str, list[Any]]:
    """As MiniMalloc writes them: a column of constraints is there only if it says something."""
    columns = {
        "id": list(map(as_text, buffers.ids)),
        "lower": buffers.lower.tolist(),
        "upper": buffers.upper.tolist(),
        "size": buffers.size.tolist(),
    }
    if asked := buffers.constraints:
        if (asked.alignment != 1).any():
            columns["alignment"] = asked.alignment.tolist()
        if (asked.hint != NO_OFFSET).any():
            columns["hint"] = asked.hint.tolist()
        if asked.gaps:
            cells = (written_gaps(asked.gaps.get(row, ())) for row in range(len(buffers)))
            columns["gaps"] = list(map(as_text, cells))
    return columns


class _Placed(BaseModel):
    id: str
    lower: _Count
    upper: _Count
    size: _Count
    offset: _Count


class _Document(BaseModel):
    version: Literal[1]
    schedule: tuple[str, ...]
    buffers: list[_Placed]
    steps: tuple[Step, ...] | None = None
    values: dict[str, Place] = {}


def read_plan(path: Path) -> Plan:
    """Reads back plan.json. It has no layout unless it was made for the target `arena`."""
    try:
        document = _Document.model_validate_json(decoded(path.read_bytes()))
    except OSError as error:
        raise BadInput(f"Can't read {path}: {error.strerror}. {_FIX}") from None
    except ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(map(str, fault["loc"])) or "the file"
        raise BadInput(f"{path} is damaged or too new ({where}: {fault['msg']}). {_FIX}") from None
    rows = document.buffers
    return Plan(
        document.schedule,
        BufferList.of(Buffer(row.id, row.lower, row.upper, row.size) for row in rows),
        np.array([row.offset for row in rows], np.int64),
        None if document.steps is None else Layout(document.steps, document.values),
    )
