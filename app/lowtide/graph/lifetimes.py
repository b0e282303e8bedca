"""What a schedule of a cost graph costs: the buffers that it keeps live, and its overhead."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator
from dataclasses import replace

import numpy as np

from lowtide.contract.errors import LowtideError
from lowtide.graph.buffers import Buffer, BufferList, peak_bytes
from lowtide.graph.costs import CostGraph, Node
from lowtide.graph.liveness import Instruction, interval_ends

Schedule = tuple[str, ...]


class InvalidSchedule(LowtideError):
    """The schedule breaks a rule of its graph."""


def listed(graph: CostGraph) -> Schedule:
    """The baseline: each node once, in the graph's own order."""
    return tuple(node.name for node in graph.nodes)


def buffers_of(graph: CostGraph, schedule: Schedule) -> BufferList:
    """One buffer for each copy of a value, live from its making through its last reader.

    A view keeps its storage live, an output lives to the end, and inputs are not counted.
    A first copy has its value's name as its id; later ones add `#2`, `#3` and so on.
    """
    made: list[tuple[str, int]] = []
    # The row in `made` behind each value's latest copy, or None for the caller's storage.
    row_of: dict[str, int | None] = dict.fromkeys(graph.inputs)

    def rows(names: Iterable[str], step: int) -> list[int | None]:
        try:
            return [row_of[name] for name in names]
        except KeyError as name:
            raise InvalidSchedule(f"Step {step} reads {name} before it is made.") from None

    block = []
    for step, node in enumerate(_runs(graph, schedule)):
        uses, first_row = rows(node.inputs, step), len(made)
        for name in node.outputs:
            if (base := graph.values[name].alias_of) is None:
                row_of[name] = len(made)
                made.append((name, step))
            else:
                row_of[name] = row_of[base]
        block.append(Instruction(uses, range(first_row, len(made))))
    ends = interval_ends([block], [()])
    ends |= dict.fromkeys(rows(graph.outputs, len(block) - 1), len(block) - 1)

    ids = _copy_ids((name for name, _ in made), taken=graph.values)
    return BufferList.of(
        Buffer(next(ids), step, ends.get(row, step) + 1, graph.values[name].size_bytes)
        for row, (name, step) in enumerate(made)
    )


def floor(graph: CostGraph, *, in_place: bool = False) -> tuple[int, Node | None]:
    """The most bytes that one node needs live at once, and that node. No schedule goes lower."""
    storage = graph.storage

    def needed_bytes(node: Node) -> int:
        touched = {storage[name] for name in node.inputs + node.outputs if name in storage}
        if in_place:
            touched -= {n for n in node.outputs if storage.keys() & graph.overwrites.get(n, ())}
        return sum(graph.values[name].size_bytes for name in touched)

    widest = max(graph.nodes, key=needed_bytes, default=None)
    return (needed_bytes(widest) if widest else 0), widest


def _runs(graph: CostGraph, schedule: Schedule) -> Iterator[Node]:
    nodes = {node.name: node for node in graph.nodes}
    done: set[str] = set()
    for name in schedule:
        if (node := nodes.get(name)) is None:
            raise InvalidSchedule(f"The graph has no node {name!r}.")
        if name in done and not node.recompute:
            raise InvalidSchedule(f"Node {name!r} may run only once.")
        if not done.issuperset(node.after):
            raise InvalidSchedule(f"Node {name!r} runs before a node that it must follow.")
        done.add(name)
        yield node
    if skipped := nodes.keys() - done:
        raise InvalidSchedule(f"Node {min(skipped)!r} never runs.")


def _copy_ids(names: Iterable[str], taken: Container[str]) -> Iterator[str]:
    copies: Counter[str] = Counter()
    for name in names:
        copies[name] += 1
        if copies[name] == 1:
            yield name
            continue
        while f"{name}#{copies[name]}" in taken:
            copies[name] += 1
        yield f"{name}#{copies[name]}"


def peak_and_outputs(graph: CostGraph, buffers: BufferList) -> tuple[int, int]:
    """The peak of everything but the graph's outputs, and the bytes of those."""
    outputs = set(graph.outputs)
    returned = np.array([name in outputs for name in buffers.ids], bool)
    inner = replace(buffers, size=np.where(returned, 0, buffers.size))
    return peak_bytes(inner), int(buffers.size[returned].sum())
