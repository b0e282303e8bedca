"""The arena, and a slot for each value: where it is planned to be, and where it is."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lowtide.graph.layout import Layout, Place
from lowtide.graph.plans import Plan
from lowtide.runtime.devices import address
from lowtide.runtime.kernels.call import CACHE_LINE_BYTES, Array, Scratch, scratch_bytes, viewed_as

POISON = 0xFF
"""As any float it is NaN, and as a signed integer -1."""


@dataclass(frozen=True)
class Memory:
    """The bytes for a plan's buffers, and the kernels' scratch space."""

    planned: Array
    scratch: Scratch


def allocated(xp: Any, arena_bytes: int) -> Memory:
    """One allocation: the scratch space, and then the arena."""
    size_bytes = scratch_bytes(xp)
    padded = xp.empty(size_bytes + arena_bytes + CACHE_LINE_BYTES, np.uint8)
    block = padded[-address(padded) % CACHE_LINE_BYTES :]
    return Memory(block[size_bytes:][:arena_bytes], Scratch(size_bytes, block[:size_bytes]))


class Arena:
    """A plan laid over memory. `outside` has the largest size of each value that was not in it."""

    def __init__(self, xp: Any, memory: Memory, plan: Plan, layout: Layout) -> None:
        self.xp, self.bytes, self.scratch = xp, memory.planned, memory.scratch
        self.scratch_peak_bytes = 0
        self.outside: dict[str, int] = {}
        self._plan = plan
        self._buffers = {
            buffer.id: self.bytes[offset : offset + buffer.size]
            for buffer, offset in zip(plan.buffers, plan.offsets.tolist(), strict=True)
        }
        self._freed: dict[tuple[int, int], list[Array]] = {}
        self.slots = {name: self._slot(name, place) for name, place in layout.values.items()}

    def buffer(self, name: str | None) -> Array | None:
        return None if name is None else self._buffers[name]

    def is_constant(self, name: str) -> bool:
        return self.slots[name].place.storage == "constant"

    def apart(self, value: Any) -> Any:
        """The value, dense and with none of its bytes in the arena."""
        if isinstance(value, list):
            return [self.apart(item) for item in value]
        if not isinstance(value, self.xp.ndarray):
            return value
        blocks = (self.bytes, self.scratch.block)
        is_shared = any(self.xp.may_share_memory(value, block) for block in blocks)
        return value.copy() if is_shared or not value.flags.c_contiguous else value

    def note_outside(self, name: str, size_bytes: int) -> None:
        self.outside[name] = max(self.outside.get(name, 0), size_bytes)

    def note_scratch(self, node: str | None) -> None:
        """Count what a node's kernel took. What did not fit came from the heap."""
        wanted_bytes, size_bytes = self.scratch.peak_bytes, self.scratch.size_bytes
        self.scratch_peak_bytes = max(self.scratch_peak_bytes, min(wanted_bytes, size_bytes))
        if wanted_bytes > size_bytes:
            self.note_outside(f"{node}:scratch", wanted_bytes)

    def poison_scratch(self) -> None:
        """Overwrite what the last kernel took, so that no later one can rely on it."""
        self.scratch.block[: self.scratch.peak_bytes].fill(POISON)

    def poison_freed(self, step: int, next_step: int) -> None:
        """Overwrite the buffers that are live at one step, and not at the one that follows it."""
        if (step, next_step) not in self._freed:
            buffers = self._plan.buffers
            was, stays = ((buffers.lower <= at) & (at < buffers.upper) for at in (step, next_step))
            rows = np.flatnonzero(was & ~stays)
            self._freed[step, next_step] = [self._buffers[buffers.ids[row]] for row in rows]
        for buffer in self._freed[step, next_step]:
            buffer.fill(POISON)

    def _slot(self, name: str, place: Place) -> "Slot":
        buffer = self.buffer(place.buffer)
        return Slot(name, place, self, None if buffer is None else buffer[: place.size])


@dataclass(eq=False, slots=True)
class Slot:
    """A value is always dense, and lies either at the start of its home or outside the arena."""

    name: str
    place: Place
    arena: Arena = field(repr=False)
    home: Array | None
    """Its planned bytes. They take the form of the first value to fill them, so that a later
    run makes no view."""
    value: Any = None

    def room(self, shape: tuple[int, ...], dtype: Any) -> Array | None:
        """The home in this form, if it is large enough."""
        home = self.home
        if home is None or (home.shape == shape and home.dtype == dtype):
            return home
        view = viewed_as(home, shape, dtype)
        if view is not None and view.nbytes == home.nbytes:
            self.home = view
        return view

    def store(self, value: Any) -> None:
        """Copy a value home, unless it is there already or does not fit."""
        xp = self.arena.xp
        if isinstance(value, np.generic):
            value = xp.asarray(value)
        room = self.room(value.shape, value.dtype) if isinstance(value, xp.ndarray) else None
        if room is None:
            self._keep_outside(value)
            return
        if room is not value:
            room[...] = value  # numpy does nothing if the two are the same bytes.
        self.value = room

    def _keep_outside(self, value: Any) -> None:
        self.value = self.arena.apart(value)
        if size_bytes := _size_bytes(value):
            self.arena.note_outside(self.name, size_bytes)


def _size_bytes(value: Any) -> int:
    return sum(map(_size_bytes, value)) if isinstance(value, list) else getattr(value, "nbytes", 0)
