"""Which buffer takes over whose bytes: all of it for plan.json, and the largest for the result."""

import heapq
from collections.abc import Iterator
from operator import attrgetter

import numpy as np

from lowtide.contract.results import Reuse, Takeover
from lowtide.graph.buffers import pieces_of
from lowtide.graph.plans import Plan
from lowtide.solvers.buffer_reuse import Reuses, find_reuses

_MOST_SHOWN = 10


def reuses_in(plan: Plan) -> Reuses:
    rows, lower, _, bottom, top = pieces_of(plan.buffers)
    found = find_reuses(lower, plan.offsets[rows] + bottom, top - bottom)
    successor, previous = rows[found.successor], rows[found.previous]
    others = successor != previous  # After a gap, a buffer may get its own bytes back.
    return Reuses(successor[others], previous[others], found.offset[others], found.size[others])


def reuse_columns(found: Reuses) -> dict[str, list[int]]:
    names = ("heir", "previous", "offset", "size")  # As plan.json has them.
    return {name: column.tolist() for name, column in zip(names, found, strict=True)}


def reuse_of(plan: Plan, found: Reuses) -> Reuse:
    ids = plan.buffers.ids
    between = [
        Takeover(
            heir=ids[found.successor[at]],
            previous=ids[found.previous[at]],
            size_bytes=int(found.size[at]),
        )
        for at in np.argsort(-found.size, kind="stable")[:_MOST_SHOWN]
    ]
    in_place = list(_in_place(plan))
    return Reuse(
        takeovers=len(found.size),
        in_place=len(in_place),
        largest=heapq.nlargest(_MOST_SHOWN, [*between, *in_place], key=attrgetter("size_bytes")),
    )


def _in_place(plan: Plan) -> Iterator[Takeover]:
    for name, place in plan.layout.values.items() if plan.layout else ():
        if place.sharing == "in_place" and place.source and place.size:
            yield Takeover(heir=name, previous=place.source, size_bytes=place.size, in_place=True)
