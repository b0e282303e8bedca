"""Writes placed buffers as MiniMalloc's CSV, safe to open in a spreadsheet."""

import csv
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lowtide.graph.buffers import NO_OFFSET, BufferList
from lowtide.graph.formats.cells import as_text
from lowtide.graph.formats.gaps import written_gaps


def write_buffers(buffers: BufferList, offsets: NDArray[np.int64], path: Path) -> None:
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
