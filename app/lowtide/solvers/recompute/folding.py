"""Folds views into their storage, so that a search sees only nodes that take memory.

A plain view is run again whenever its storage is, and its cost is charged to the storage's maker.
A view that is more than that (it runs once, is ordered, or reads a second value) stays a node. Its
readers hold the storage, whose maker may then run only once: a new copy would not free the old.
"""

from dataclasses import dataclass
from itertools import accumulate, chain, pairwise

import numpy as np

from lowtide.solvers.compiling import Ints
from lowtide.solvers.dataflow import NONE, Dataflow, ints_of, rows_of


@dataclass(frozen=True)
class Folded:
    original: Dataflow
    flow: Dataflow
    """Any schedule of it unfolds to one with the same peak and no more extra cost."""
    relaxed: Dataflow
    """The same without the charges and the limits, for lower bounds."""
    kept: Ints
    """The original number of each of its nodes."""

    @property
    def restricts(self) -> bool:
        return bool((self.flow.repeatable != self.relaxed.repeatable).any())

    def fold(self, schedule: Ints) -> Ints:
        """The order in which the nodes that are kept first run."""
        number = np.full(len(self.original.cost), NONE)
        number[self.kept] = np.arange(len(self.kept))
        first = number[schedule[np.sort(np.unique(schedule, return_index=True)[1])]]
        return np.compress(first != NONE, first)

    def unfold(self, schedule: Ints) -> Ints:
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


def fold_views(flow: Dataflow) -> Folded:
    reads, after = rows_of(flow.read_start, flow.reads), rows_of(flow.after_start, flow.after)
    writes = [range(*span) for span in pairwise(flow.write_start.tolist())]
    alias_of, size_bytes = flow.alias_of.tolist(), flow.size_bytes.tolist()
    ordered = set(flow.after.tolist())
    cost, repeatable = flow.cost.copy(), flow.repeatable.copy()
    # For each value, what a reader of it depends on: the first makes it, the last holds its bytes.
    stands_for: list[list[int]] = []
    kept: list[int] = []
    for node, (read, written) in enumerate(zip(reads, writes, strict=True)):
        sources = set(read)
        only_looks = all(alias_of[v] != NONE or not (sources or size_bytes[v]) for v in written)
        plain = flow.repeatable[node] and not after[node] and node not in ordered
        if only_looks and plain and len(sources) <= 1 and written:
            source = stands_for[read[0]] if read else []
            stands_for += [source] * len(written)
            if source:
                cost[flow.maker[source[0]]] += flow.cost[node]
            continue
        kept.append(node)
        for value in written:
            storage = stands_for[alias_of[value]][-1:] if alias_of[value] != NONE else []
            repeatable[flow.maker[storage]] = False
            stands_for.append([value, *storage])

    values = [value for node in kept for value in writes[node]]
    value_number = {value: at for at, value in enumerate(values)}
    node_number = {node: at for at, node in enumerate(kept)}

    def renumbered(read: list[int]) -> list[int]:
        return list(dict.fromkeys(value_number[v] for value in read for v in stands_for[value]))

    new_reads = [renumbered(reads[node]) for node in kept]
    relaxed = Dataflow(
        read_start=ints_of(accumulate(map(len, new_reads), initial=0)),
        reads=ints_of(chain.from_iterable(new_reads)),
        write_start=ints_of(accumulate((len(writes[node]) for node in kept), initial=0)),
        after_start=ints_of(accumulate((len(after[node]) for node in kept), initial=0)),
        after=ints_of(node_number[other] for node in kept for other in after[node]),
        cost=flow.cost[kept],
        repeatable=flow.repeatable[kept],
        maker=ints_of(node_number[maker] for maker in flow.maker[values].tolist()),
        size_bytes=flow.size_bytes[values],
        alias_of=np.full(len(values), NONE, np.int64),
        outputs=ints_of(renumbered(flow.outputs.tolist())),
    )
    charged = relaxed._replace(cost=cost[kept], repeatable=repeatable[kept])
    return Folded(flow, charged, relaxed, ints_of(kept))
