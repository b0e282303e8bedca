"""Takes the views out of a graph, so that a search sees only nodes that take memory.

A plain view is run again whenever its storage is, and its cost is charged to the storage's maker.
A view that is more than that (it runs once, is ordered, or reads a second value) stays a node. Its
readers hold the storage, whose maker may then run only once: a new copy would not free the old.
"""

from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from lowtide.solvers.compiling import Ints
from lowtide.solvers.dataflow import NONE, Dataflow, ints_of, nones, rows_of, starts_of

_StandIns = list[list[int]]
"""For each value, what a reader of it depends on: the first makes it, the last holds its bytes."""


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
    """It takes O(E)."""
    reads, alias_of = rows_of(flow.read_start, flow.reads), flow.alias_of.tolist()
    views = _plain_views(flow, reads)
    cost, repeatable = flow.cost.copy(), flow.repeatable.copy()
    stands_for: _StandIns = []
    for node, written in enumerate(_writes(flow)):
        if node in views:
            source = stands_for[reads[node][0]] if reads[node] else []
            stands_for += [source] * len(written)
            if source:
                cost[flow.maker[source[0]]] += flow.cost[node]
            continue
        for value in written:
            storage = stands_for[alias_of[value]][-1:] if alias_of[value] != NONE else []
            repeatable[flow.maker[storage]] = False
            stands_for.append([value, *storage])
    kept = [node for node in range(len(reads)) if node not in views]
    relaxed = _renumbered(flow, kept, stands_for)
    charged = relaxed._replace(cost=cost[kept], repeatable=repeatable[kept])
    return Viewless(flow, charged, relaxed, ints_of(kept))


def _writes(flow: Dataflow) -> list[range]:
    return [range(*span) for span in pairwise(flow.write_start.tolist())]


def _plain_views(flow: Dataflow, reads: list[list[int]]) -> set[int]:
    """A view of one of the caller's inputs shows as a node that reads nothing and makes no byte."""
    alias_of, size_bytes = flow.alias_of.tolist(), flow.size_bytes.tolist()
    ordered = {*flow.after.tolist(), *np.flatnonzero(np.diff(flow.after_start)).tolist()}

    def only_looks(read: list[int], written: range) -> bool:
        are_views = (
            alias_of[value] != NONE or not (read or size_bytes[value]) for value in written
        )
        return len(set(read)) <= 1 and bool(written) and all(are_views)

    return {
        node
        for node, written in enumerate(_writes(flow))
        if flow.repeatable[node] and node not in ordered and only_looks(reads[node], written)
    }


def _renumbered(flow: Dataflow, kept: list[int], stands_for: _StandIns) -> Dataflow:
    """The graph of the kept nodes alone."""
    reads, after = rows_of(flow.read_start, flow.reads), rows_of(flow.after_start, flow.after)
    writes = _writes(flow)
    values = [value for node in kept for value in writes[node]]
    value_number = {value: at for at, value in enumerate(values)}
    node_number = {node: at for at, node in enumerate(kept)}

    def numbers(read: list[int]) -> list[int]:
        return list(dict.fromkeys(value_number[v] for value in read for v in stands_for[value]))

    read_start, new_reads = starts_of([numbers(reads[node]) for node in kept])
    after_start, new_after = starts_of([[node_number[n] for n in after[node]] for node in kept])
    return Dataflow(
        read_start=read_start,
        reads=new_reads,
        write_start=ints_of(accumulate((len(writes[node]) for node in kept), initial=0)),
        after_start=after_start,
        after=new_after,
        cost=flow.cost[kept],
        repeatable=flow.repeatable[kept],
        maker=ints_of(node_number[maker] for maker in flow.maker[values].tolist()),
        size_bytes=flow.size_bytes[values],
        alias_of=nones(len(values)),
        outputs=ints_of(numbers(flow.outputs.tolist())),
    )
