"""The arena map's data: whole numbers by column, packed for static/data.js to unpack."""

import json
import zlib
from base64 import b64encode
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from lowtide.report.material import Timeline
from lowtide.report.palette import ColouredRun, Palette

MOST_DRAWN = 500_000
"""Beyond it, the map leaves out the buffers that cover the least of it."""


@dataclass
class _Columns:
    """Each column is stored once, lowest bytes first, which is what deflates best."""

    starts: dict[bytes, int] = field(default_factory=dict)

    def add(self, column: NDArray[np.int64]) -> dict[str, int]:
        unsigned = np.ascontiguousarray(column, "<i8").view("<u8")
        width = (int(unsigned.max(initial=0)).bit_length() + 7) // 8
        planes = unsigned.view(np.uint8).reshape(-1, 8).T[:width].tobytes()
        start = self.starts.setdefault(planes, sum(map(len, self.starts)))
        return {"start": start, "width": width, "length": len(column)}


def packed(palette: Palette) -> str:
    """Base64 of deflated bytes: a line of JSON, then the columns that it points into.

    No name can end the element that holds it, and no number is rounded to a double.
    """
    columns, names = _Columns(), dict[tuple[str, ...], int]()
    coloured = {"before": palette.before, "after": palette.after, "written": palette.written}
    sides = {
        name: _side(each, columns)
        | {"names": names.setdefault(each.run.plan.buffers.ids, len(names))}
        for name, each in coloured.items()
        if each
    }
    header = {"sides": sides, "names": list(names)}
    line = json.dumps(header, separators=(",", ":")).encode()
    return b64encode(zlib.compress(b"".join((line, b"\n", *columns.starts)), 1)).decode()


def _side(coloured: ColouredRun, columns: _Columns) -> dict[str, object]:
    plan, timeline = coloured.run.plan, coloured.run.timeline
    drawn = drawn_pieces(timeline)
    rows, lower, upper, bottom, top = (column[drawn] for column in timeline.pieces)
    origins = zip(coloured.origins.table, coloured.colours.tolist(), strict=True)
    numbers = {
        "steps": timeline.steps,
        "row": rows,
        "lower": lower,
        "lifetime": upper - lower,
        "offset": plan.offsets[rows] + bottom,
        "size": top - bottom,
        "origin": coloured.origins.index[rows],
    }
    return {
        "arenaBytes": plan.arena_bytes,
        "peakMoment": timeline.peak_moment,
        "origins": [(origin.layer.part, origin.note, colour) for origin, colour in origins],
        "columns": {name: columns.add(column) for name, column in numbers.items()},
    }


def drawn_pieces(timeline: Timeline) -> NDArray[np.intp]:
    if len(timeline.held_bytes) <= MOST_DRAWN:
        return np.arange(len(timeline.held_bytes))
    area = timeline.held_bytes.astype(float) * (timeline.pieces.upper - timeline.pieces.lower)
    return np.sort(np.argpartition(-area, MOST_DRAWN)[:MOST_DRAWN])
