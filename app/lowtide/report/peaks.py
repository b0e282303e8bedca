"""The tensors that are live at a run's peak, by layer."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from lowtide.report.origins import Layer
from lowtide.report.palette import COLOURS, ColouredRun

_MOST_HOLDERS = 14
_MOST_TENSORS = 6


@dataclass(frozen=True)
class Tensor:
    name: str
    size_bytes: int
    note: str
    row: int


@dataclass(frozen=True)
class Holder:
    name: str
    colour: int
    size_bytes: int
    count: int
    largest: list[Tensor]


@dataclass(frozen=True)
class Breakdown:
    step: int
    node: str | None
    live_bytes: int
    count: int
    holders: list[Holder]
    """The largest first. If there are many, the last stands for the rest."""
    colour_bytes: dict[int, int]


def breakdown_of(coloured: ColouredRun) -> Breakdown | None:
    run, timeline = coloured.run, coloured.run.timeline
    if not len(live := timeline.live_at(moment := timeline.peak_moment)):
        return None
    rows, sizes = timeline.pieces.row[live], timeline.held_bytes[live]
    entries = coloured.origins.index[rows]
    colours = coloured.colours[entries]

    def holder(name: str, own: list[int], colour: int | None = None) -> Holder:
        among = np.flatnonzero(np.isin(entries, own))
        largest = [
            Tensor(
                name=run.plan.buffers.ids[rows[at]],
                size_bytes=int(sizes[at]),
                note=coloured.origins.table[entries[at]].note,
                row=int(rows[at]),
            )
            for at in among[:_MOST_TENSORS]
        ]
        colour = int(colours[among[0]]) if colour is None else colour
        return Holder(name, colour, int(sizes[among].sum()), len(among), largest)

    entry_bytes = np.bincount(entries, sizes)
    groups = _grouped(
        {n: coloured.origins.table[n].layer for n in np.flatnonzero(entry_bytes).tolist()}
    )
    names = sorted(groups, key=lambda name: -entry_bytes[groups[name]].sum())
    shown = len(names) if len(names) <= _MOST_HOLDERS else _MOST_HOLDERS - 1
    holders = [holder(name, groups[name]) for name in names[:shown]]
    if rest := [entry for name in names[shown:] for entry in groups[name]]:
        holders.append(holder(f"{len(names) - shown:,} others", rest, COLOURS - 1))
    return Breakdown(
        step=int(timeline.steps[moment]),
        node=run.inner_names[moment] if run.graph else None,
        live_bytes=int(sizes.sum()),
        count=len(live),
        holders=holders,
        colour_bytes={n: size for n in range(COLOURS) if (size := int(sizes[colours == n].sum()))},
    )


def _grouped(layers: dict[int, Layer]) -> dict[str, list[int]]:
    """At the finest grain that gives a short list."""
    groups: dict[str, list[int]] = {}
    for grain in Layer._fields:
        groups = defaultdict(list)
        for entry, layer in layers.items():
            groups[getattr(layer, grain)].append(entry)
        if len(groups) <= _MOST_HOLDERS:
            break
    return groups
