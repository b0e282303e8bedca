"""Liveness over a control-flow graph: which values may still be read at each point.

The classic backward data flow, iterated to its least fixed point:

    live_out[b] = union of live_in[s] over the successors s of b
    live_in[b]  = uses[b] | (live_out[b] - defs[b])

Sets are kept for basic blocks only. A model is mostly a few long blocks, so the cost is linear in
the instructions, plus the live values at each branch and loop.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

V = TypeVar("V", bound=Hashable)


@dataclass(eq=False)
class Instruction(Generic[V]):
    """Reads `uses`, then writes `defs`."""

    uses: Sequence[V]
    defs: Sequence[V]


Block = Sequence[Instruction[V]]
Successors = Sequence[Sequence[int]]
"""For each block, the indices of the blocks that may follow it."""


def live_outs(blocks: Sequence[Block[V]], successors: Successors) -> list[set[V]]:
    """What is live after each block. Blocks listed in running order settle in the fewest visits."""
    predecessors: list[list[int]] = [[] for _ in blocks]
    for index, following in enumerate(successors):
        for successor in following:
            predecessors[successor].append(index)
    # Nothing asks what is live into a block without predecessors, such as a whole straight line.
    effects = [_uses_and_defs(block if predecessors[at] else ()) for at, block in enumerate(blocks)]
    live_in: list[set[V]] = [set() for _ in blocks]
    live_out = live_in.copy()
    pending = dict.fromkeys(range(len(blocks)))
    while pending:
        index, _ = pending.popitem()
        uses, defs = effects[index]
        live_out[index] = set().union(*(live_in[each] for each in successors[index]))
        if (live := (live_out[index] - defs) | uses) != live_in[index]:
            live_in[index] = live
            pending.update(dict.fromkeys(predecessors[index]))
    return live_out


def walk_back(block: Block[V], live_out: set[V]) -> Iterator[tuple[set[V], set[V]]]:
    """For each instruction from the last to the first: what is born there, and what dies there.

    A value is born where it is written for a later read, and dies where it is last read.
    """
    live = set(live_out)
    for instruction in reversed(block):
        born = live.intersection(instruction.defs)
        live -= born
        dying = {value for value in instruction.uses if value not in live}
        live |= dying
        yield born, dying


def interval_ends(blocks: Sequence[Block[V]], successors: Successors) -> dict[V, int]:
    """The last instruction on entry to which each value is live, counting through the blocks.

    That is where its live interval ends, as in linear-scan register allocation.
    """
    ends: dict[V, int] = {}
    start = 0
    for block, live_out in zip(blocks, live_outs(blocks, successors), strict=True):
        ends |= {value: at for at, each in enumerate(block, start) for value in each.uses}
        start += len(block)
        if block:
            ends |= dict.fromkeys(live_out.difference(block[-1].defs), start - 1)
    return ends


def _uses_and_defs(block: Block[V]) -> tuple[set[V], set[V]]:
    """What the block reads before it writes it, and all that it writes."""
    uses: set[V] = set()
    defs: set[V] = set()
    for instruction in reversed(block):
        uses.difference_update(instruction.defs)
        uses.update(instruction.uses)
        defs.update(instruction.defs)
    return uses, defs
