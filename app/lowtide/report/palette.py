"""Gives each family of layers one colour, which it keeps in every picture."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lowtide.report.material import Material, Run
from lowtide.report.origins import Grouping, Origins, origins_of

COLOURS = 8
"""The last is the grey of everything else."""
_LEAST_WEIGHT = 10_000


@dataclass(frozen=True, eq=False)
class ColouredRun:
    run: Run
    origins: Origins
    colours: NDArray[np.int64]
    """By entry of the origins' table."""

    @property
    def piece_origins(self) -> NDArray[np.int64]:
        return self.origins.index[self.run.timeline.pieces.row]


@dataclass(frozen=True)
class Palette:
    grouping: Grouping
    legend: dict[int, str]
    before: ColouredRun
    after: ColouredRun
    written: ColouredRun | None = None


def palette_of(material: Material) -> Palette:
    runs = [run for run in (material.before, material.after, material.written) if run]
    grouping, origins = origins_of(material, runs)
    weights = _weights(runs[0], origins[0]) + _weights(runs[1], origins[1])
    ranked = [name for name, weight in weights.most_common() if weight >= _LEAST_WEIGHT]
    if grouping == "lifetime":  # The longest lie at the bottom of a stack.
        ranked.sort(key=[each.layer.family for each in origins[0].table].index, reverse=True)
    colour_of = {family: colour for colour, family in enumerate(ranked[: COLOURS - 1])}
    legend = {colour: family for family, colour in colour_of.items()}
    if len(weights) > len(colour_of):
        legend[COLOURS - 1] = "everything else"

    def coloured(run: Run, found: Origins) -> ColouredRun:
        colours = [colour_of.get(each.layer.family, COLOURS - 1) for each in found.table]
        return ColouredRun(run, found, np.array(colours, np.int64))

    return Palette(grouping, legend, *map(coloured, runs, origins))


def _weights(run: Run, origins: Origins) -> Counter[str]:
    """A family's share of the peak, plus that of all that is ever live, in millionths."""
    timeline, weights = run.timeline, Counter[str]()
    pieces, held_bytes = timeline.pieces, timeline.held_bytes.astype(float)
    at_peak = (pieces.lower <= timeline.peak_moment) & (timeline.peak_moment < pieces.upper)
    for amounts in (held_bytes * at_peak, held_bytes * (pieces.upper - pieces.lower)):
        totals = np.bincount(origins.index[pieces.row], amounts, len(origins.table))
        millionths = np.ceil(totals * 1e6 / max(totals.sum(), 1))
        for origin, share in zip(origins.table, millionths.tolist(), strict=True):
            weights[origin.layer.family] += int(share)
    return weights
