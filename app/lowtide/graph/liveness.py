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


@dataclass(frozen=True, eq=False)
class Instruction(Generic[V]):
    """Reads `uses`, then writes `defs`."""

    uses: tuple[V, ...]
    defs: tuple[V, ...]


@dataclass(frozen=True)
class Block(Generic[V]):
    """Instructions that run one after another, and the indices of the blocks that may follow."""

    instructions: Sequence[Instruction[V]]
    successors: Sequence[int]


@dataclass(frozen=True)
class Live(Generic[V]):
    live_in: frozenset[V]
    live_out: frozenset[V]


@dataclass(frozen=True)
class Step(Generic[V]):
    """An instruction's live-in is its live-out, less `born`, plus `dying`."""

    instruction: Instruction[V]
    born: frozenset[V]
    """Written here and read later."""
    dying: frozenset[V]
    """Read here for the last time."""


def block_liveness(blocks: Sequence[Block[V]]) -> list[Live[V]]:
    """Each block's live sets. Blocks listed in running order settle in the fewest visits."""
    effects = [_uses_and_defs(block) for block in blocks]
    predecessors = _predecessors(blocks)
    live = [Live[V](frozenset(), frozenset())] * len(blocks)
    pending = dict.fromkeys(range(len(blocks)))
    while pending:
        index, _ = pending.popitem()
        uses, defs = effects[index]
        live_out = frozenset[V]().union(*(live[s].live_in for s in blocks[index].successors))
        live_in = (live_out - defs) | uses
        if live_in != live[index].live_in:
            pending.update(dict.fromkeys(predecessors[index]))
        live[index] = Live(live_in, live_out)
    return live


def walk_back(block: Block[V], live_out: frozenset[V]) -> Iterator[Step[V]]:
    """How each instruction changes what is live, from the block's last one to its first."""
    live = set(live_out)
    for instruction in reversed(block.instructions):
        born = live.intersection(instruction.defs)
        live -= born
        dying = {value for value in instruction.uses if value not in live}
        live |= dying
        yield Step(instruction, frozenset(born), frozenset(dying))


def _uses_and_defs(block: Block[V]) -> tuple[set[V], set[V]]:
    """What the block reads before it writes it, and all that it writes."""
    uses: set[V] = set()
    defs: set[V] = set()
    for instruction in reversed(block.instructions):
        uses.difference_update(instruction.defs)
        uses.update(instruction.uses)
        defs.update(instruction.defs)
    return uses, defs


def _predecessors(blocks: Sequence[Block[V]]) -> list[list[int]]:
    predecessors: list[list[int]] = [[] for _ in blocks]
    for index, block in enumerate(blocks):
        for successor in block.successors:
            predecessors[successor].append(index)
    return predecessors
