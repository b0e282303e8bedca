"""The steps of If, Loop and Scan. One that returns a number jumps to that step.

A plan leaves out a copy between two values of one buffer. It is still tried, last, because the
source may have outgrown the buffer, and it costs nothing if not.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain, repeat
from typing import Any

import numpy as np
import onnx_ir as ir

from lowtide.graph.layout import Step
from lowtide.graph.onnx.facts import Fact, Facts
from lowtide.graph.onnx.loops import roles
from lowtide.graph.onnx.structure import bodies, name_of
from lowtide.runtime.executor.memory import Arena, Slot
from lowtide.runtime.kernels.call import Array, fitted

Action = Callable[[], int | None]


class Branches:
    def __init__(self, node: ir.Node, arena: Arena) -> None:
        self._node, self._arena = node, arena
        self._taken = self._joining = ""

    def bind(self, step: Step) -> Action:
        if step.kind == "test":
            return self._test
        if step.kind == "branch":
            self._joining = step.body or ""
            return lambda: None if self._taken == step.body else step.jump
        results = self._node.attributes[self._joining].as_graph().outputs
        return _handing(self._arena, step, results, self._node.outputs)

    def _test(self) -> None:
        [condition] = _slots(self._arena, self._node.inputs)
        self._taken = "then_branch" if condition.value.item() else "else_branch"


class Trips:
    """A Loop or a Scan."""

    def __init__(self, node: ir.Node, arena: Arena, facts: Facts) -> None:
        [self._body] = bodies(node)
        self._node, self._arena = node, arena
        self._roles = parts = roles(node, self._body)
        self._is_scan = node.op_type == "Scan"
        self._carried = _slots(arena, parts.carried)
        self._drivers = _slots(arena, parts.every_trip)
        self._fed = _slots(arena, parts.slices if self._is_scan else self._body.inputs[:1])
        rows = self._body.outputs[len(parts.carried) :]
        self._stacks = [
            _Stack(
                arena.slots[name_of(row)],
                arena.slots[stacked.name],
                facts.get(row) or _declared(row),
                *along,
            )
            for row, stacked, along in zip(rows, parts.stacked, self._axes("output"), strict=False)
            if stacked.name
        ]
        self._scanned: list[Array] = []
        self._trip, self._most_trips = 0, 0.0

    def bind(self, step: Step) -> Action:
        carried = self._roles.carried
        if step.kind == "enter":
            initial = self._node.inputs[0 if self._is_scan else 1 :]
            start = _handing(self._arena, step, initial, carried)
            return lambda: self._enter(start)
        if step.kind == "trip":
            return lambda: None if self._begin_trip() else step.jump
        if step.kind == "repeat":
            hand_on = _handing(self._arena, step, self._body.outputs, carried)
            return lambda: self._repeat(hand_on, step.jump)
        return self._leave

    def _enter(self, start: Action) -> None:
        self._trip = 0
        if self._is_scan:
            pairs = zip(self._drivers, self._axes("input"), strict=False)
            self._scanned = [_rows(self._arena.xp, slot.value, *along) for slot, along in pairs]
            if len(lengths := {len(rows) for rows in self._scanned}) > 1:
                raise ValueError(f"its scanned inputs have different lengths, {sorted(lengths)}")
            self._most_trips = lengths.pop()
        else:
            self._most_trips = self._drivers[0].value.item() if self._drivers else np.inf
            if not any(self._node.inputs[1:2]):
                self._carried[0].store(np.True_)
        start()
        for stack in self._stacks:
            stack.begin(int(self._most_trips) if self._is_scan else None)

    def _begin_trip(self) -> bool:
        if self._trip >= self._most_trips or not (self._is_scan or self._carried[0].value.item()):
            return False
        if self._is_scan:
            for slot, rows in zip(self._fed, self._scanned, strict=True):
                slot.store(rows[self._trip, ...])
        else:
            self._fed[0].store(np.int64(self._trip))
        return True

    def _repeat(self, hand_on: Action, head: int | None) -> int | None:
        for stack in self._stacks:
            stack.add(self._trip)
        hand_on()
        self._trip += 1
        return head

    def _leave(self) -> None:
        finals = self._roles.finals
        for final, slot in zip(finals, self._carried[0 if self._is_scan else 1 :], strict=False):
            if final.name:
                self._arena.slots[final.name].value = slot.value
        for stack in self._stacks:
            stack.end()
        self._scanned = []

    def _axes(self, side: str) -> Iterable[tuple[int, int]]:
        """The axis of each scanned input or output, and whether it is taken backwards."""
        given = (self._node.attributes.get_ints(f"scan_{side}_{n}") for n in ("axes", "directions"))
        axes, directions = (chain(each or (), repeat(0)) for each in given)
        return zip(axes, directions, strict=False)


class _Stack:
    """An output that gains a row on each trip. Rows go straight to their place while they fit."""

    def __init__(self, row: Slot, whole: Slot, form: Fact, axis: int, backwards: int) -> None:
        self._row, self._whole, self._form = row, whole, form
        self._axis, self._backwards = axis, backwards
        self._xp = whole.arena.xp
        self._trips: int | None = None
        self._count = 0
        self._stack: Any = None

    def begin(self, trips: int | None) -> None:
        self._trips, self._count, self._stack = trips, 0, None

    def add(self, trip: int) -> None:
        row = self._row.value
        if self._stack is None:
            self._stack = self._opened(row)
        elif self._trips is None and trip == len(self._stack):
            self._stack = self._xp.concatenate((self._stack, self._xp.empty_like(self._stack)))
        target = _rows(self._xp, self._stack, self._axis, self._backwards)[trip, ...]
        if target.shape != row.shape:
            raise ValueError(f"{self._row.name} changes shape from {target.shape} to {row.shape}")
        target[...] = row
        self._count = trip + 1

    def end(self) -> None:
        if self._stack is None:
            stack = self._xp.empty(self._shape(self._form.shape, 0), self._form.dtype.numpy())
        else:
            stack = self._stack[: self._count] if self._trips is None else self._stack
        self._whole.store(stack)
        self._stack = None

    def _opened(self, row: Array) -> Array:
        """With no trip count, as many rows as the place holds."""
        home = self._whole.home
        room_rows = 0 if home is None else home.nbytes // max(row.nbytes, 1)
        shape = self._shape(row.shape, self._trips or max(room_rows, 1))
        room = None if home is None else fitted(home, shape, row.dtype)
        return self._xp.empty(shape, row.dtype) if room is None else room

    def _shape(self, row: tuple[int, ...], count: int) -> tuple[int, ...]:
        axis = self._axis % (len(row) + 1)
        return (*row[:axis], count, *row[axis:])


def _rows(xp: Any, array: Array, axis: int, backwards: int) -> Array:
    rows = xp.moveaxis(array, axis, 0) if axis else array
    return rows[::-1] if backwards else rows


def _declared(row: ir.Value) -> Fact:
    sizes = (size if isinstance(size, int) else 0 for size in row.shape or ())
    return Fact(row.dtype or ir.DataType.FLOAT, tuple(sizes))


def _slots(arena: Arena, values: Iterable[ir.Value | None]) -> list[Slot]:
    return [arena.slots[name_of(value)] for value in values if value is not None]


def _handing(
    arena: Arena, step: Step, sources: Sequence[ir.Value | None], targets: Sequence[ir.Value]
) -> Action:
    """Every target takes what its source was before the first copy."""
    hands = [(name_of(a), b.name) for a, b in zip(sources, targets, strict=False) if a and b.name]
    copied = {target for _, target in step.copies}
    moves = [*step.copies, *(hand for hand in hands if hand[1] not in copied)]
    pairs = [(arena.slots[source], arena.slots[target]) for source, target in moves]
    givers = [arena.slots[source] for source, _ in hands]

    def hand_over() -> None:
        before = {slot: slot.value for slot in givers}
        for source, target in pairs:
            target.store(before.get(source, source.value))

    return hand_over
