"""Takes the views out of a graph, so that a search sees only nodes that take memory.

A plain view is run again whenever its storage is, and its cost is charged to the storage's maker.
A view that is more than that (it runs once, is ordered, or reads a second value) stays a node. Its
readers hold the storage, whose maker may then run only once: a new copy would not free the old.
"""

from dataclasses import dataclass

import numpy as np

from lowtide.solvers.dataflow import NONE, Dataflow, grouped, nones, row_numbers, rows_of
from lowtide.solvers.jit import Flags, Ints


@dataclass(frozen=True)
class Viewless:
    original: Dataflow
    flow: Dataflow
    """With its views put back, a schedule of it has the same peak and no more extra cost."""
    relaxed: Dataflow
    """The same without the charges and the limits, for lower bounds."""
    kept: Ints
    """The original number of each of its nodes."""

    @property
    def restricts(self) -> bool:
        return bool((self.flow.repeatable != self.relaxed.repeatable).any())

    def order_of(self, schedule: Ints) -> Ints:
        """The order in which the nodes that are kept first run."""
        number = np.full(len(self.original.cost), NONE)
        number[self.kept] = np.arange(len(self.kept))
        first = number[schedule[np.sort(np.unique(schedule, return_index=True)[1])]]
        return np.compress(first != NONE, first)

    def with_views(self, schedule: Ints) -> Ints:
        """Each view runs after its storage is first made, and again before a reader if stale."""
        flow = self.original
        if len(self.kept) == len(flow.cost):
            return schedule
        reads, maker = rows_of(flow.read_start, flow.reads), flow.maker.tolist()
        views = set(range(len(reads))).difference(self.kept.tolist())
        viewers: dict[int, list[int]] = {}
        for view in sorted(views):
            viewers.setdefault(maker[reads[view][0]] if reads[view] else NONE, []).append(view)
        steps: list[int] = []
        ran: set[int] = set()
        stale: set[int] = set()

        def below(node: int) -> list[int]:
            found = list(viewers.get(node, ()))
            for view in found:
                found += viewers.get(view, ())
            return found

        def refresh(values: list[int]) -> None:
            for value in values:
                path = []
                while (view := maker[value]) in stale:
                    stale.remove(view)
                    path.append(view)
                    value = reads[view][0]
                steps.extend(reversed(path))

        steps += below(NONE)
        for node in self.kept[schedule].tolist():
            refresh(reads[node])
            steps.append(node)
            (stale.update if node in ran else steps.extend)(below(node))
            ran.add(node)
        refresh(flow.outputs.tolist())
        return np.array(steps, np.int64)


def without_views(flow: Dataflow) -> Viewless:
    """It takes O(E log E), and steps through only the views in Python."""
    is_plain = _plain_views(flow)
    cost, repeatable = flow.cost.copy(), flow.repeatable.copy()
    # A reader of a value depends on two: one that a kept node makes, and one that holds its bytes.
    # The extra last row is where NONE leads.
    stand_ins = np.append(np.arange(len(flow.maker)), NONE).repeat(2).reshape(-1, 2)
    for value in np.flatnonzero(is_plain[flow.maker] | (flow.alias_of != NONE)).tolist():
        if is_plain[flow.maker[value]]:
            stand_ins[value] = stand_ins[flow.alias_of[value]]
        elif (storage := stand_ins[flow.alias_of[value], 1]) != NONE:
            stand_ins[value, 1], repeatable[flow.maker[storage]] = storage, False
    views, kept = np.flatnonzero(is_plain), np.flatnonzero(~is_plain)
    sources = stand_ins[flow.write_start[views], 0]
    np.add.at(cost, flow.maker[sources[sources != NONE]], flow.cost[views[sources != NONE]])
    relaxed = _subgraph(flow, ~is_plain, stand_ins)
    charged = relaxed._replace(cost=cost[kept], repeatable=repeatable[kept])
    return Viewless(flow, charged, relaxed, kept)


def _plain_views(flow: Dataflow) -> Flags:
    """A view of one of the caller's inputs shows as a node that reads nothing and makes no byte."""
    inputs = np.diff(grouped(row_numbers(flow.read_start), flow.reads, len(flow.cost))[0])
    is_view = (flow.alias_of != NONE) | ((inputs[flow.maker] == 0) & (flow.size_bytes == 0))
    is_plain: Flags = flow.repeatable & (inputs <= 1) & (np.diff(flow.write_start) > 0)
    for others in (flow.maker[~is_view], flow.after, row_numbers(flow.after_start)):
        is_plain[others] = False
    return is_plain


def _subgraph(flow: Dataflow, is_kept: Flags, stand_ins: Ints) -> Dataflow:
    """The graph of the kept nodes alone, which read each value's stand-ins in its place."""
    kept, values = np.flatnonzero(is_kept), np.flatnonzero(is_kept[flow.maker])
    node_number, value_number = np.cumsum(is_kept) - 1, np.cumsum(is_kept[flow.maker]) - 1

    def redirected(rows: Ints, reads: Ints, count: int) -> tuple[Ints, Ints]:
        rows, reads = rows.repeat(2), stand_ins[reads].ravel()
        return grouped(rows[reads != NONE], value_number[reads[reads != NONE]], count)

    readers = row_numbers(flow.read_start)
    stays = is_kept[readers]
    read_start, reads = redirected(node_number[readers[stays]], flow.reads[stays], len(kept))
    maker = node_number[flow.maker[values]]
    return Dataflow(
        read_start=read_start,
        reads=reads,
        write_start=np.searchsorted(maker, np.arange(len(kept) + 1)),
        after_start=np.append(flow.after_start[kept], len(flow.after)),
        after=node_number[flow.after],
        cost=flow.cost[kept],
        repeatable=flow.repeatable[kept],
        maker=maker,
        size_bytes=flow.size_bytes[values],
        alias_of=nones(len(values)),
        outputs=redirected(np.zeros_like(flow.outputs), flow.outputs, 1)[1],
    )
