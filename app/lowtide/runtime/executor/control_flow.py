"""The steps of If, Loop and Scan. An action that returns a number jumps to that step.

A plan leaves out a copy between two values of one buffer. It is still tried, last, because the
source may have outgrown the buffer, and it costs nothing if not.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from lowtide.graph.layout import Step
from lowtide.graph.onnx.control_flow import roles, scan_settings
from lowtide.graph.onnx.structure import bodies, name_of
from lowtide.graph.onnx.tensor_info import ShapeEnv, TensorInfo
from lowtide.runtime.devices import namespace_for
from lowtide.runtime.executor.memory import Arena, Slot
from lowtide.runtime.kernels.call import Array, viewed_as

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
        return _bind_moves(self._arena, step, results, self._node.outputs)

    def _test(self) -> None:
        [condition] = _slots(self._arena, self._node.inputs)
        self._taken = "then_branch" if condition.value.item() else "else_branch"


class Direction(NamedTuple):
    axis: int
    is_backwards: bool

    def rows(self, xp: Any, array: Array) -> Array:
        """A view with the row of each trip along its first axis."""
        rows = namespace_for(xp, array.dtype).moveaxis(array, self.axis, 0) if self.axis else array
        return rows[::-1] if self.is_backwards else rows


class Stack:
    """An output that gains a row on each trip. Rows go straight to their place while they fit."""

    def __init__(self, row: Slot, whole: Slot, row_info: TensorInfo, direction: Direction) -> None:
        self._row, self._whole, self._row_info, self._direction = row, whole, row_info, direction
        self._xp = whole.arena.xp
        self._trips: int | None = None
        self._count = 0
        self._array: Any = None

    def begin(self, trips: int | None) -> None:
        """Only a Scan knows its trips ahead."""
        self._trips, self._count, self._array = trips, 0, None

    def add(self, trip: int) -> None:
        row = self._row.value
        if self._array is None:
            self._array = self._opened(row)
        elif self._trips is None and trip == len(self._array):
            xp = namespace_for(self._xp, row.dtype)
            self._array = xp.concatenate((self._array, xp.empty_like(self._array)))
        target = self._direction.rows(self._xp, self._array)[trip, ...]
        if target.shape != row.shape:
            raise ValueError(f"{self._row.name} changes shape from {target.shape} to {row.shape}")
        target[...] = row
        self._count = trip + 1

    def end(self) -> None:
        if self._array is None:
            info = self._row_info
            array = self._empty(self._shape(info.shape, 0), info.dtype.numpy())
        else:
            array = self._array[: self._count] if self._trips is None else self._array
        self._whole.store(array)
        self._array = None

    def _opened(self, row: Array) -> Array:
        """The array to fill. With no trip count, it has as many rows as the planned place holds."""
        home = self._whole.home
        room_rows = 0 if home is None else home.nbytes // max(row.nbytes, 1)
        shape = self._shape(row.shape, self._trips or max(room_rows, 1))
        is_homeless = home is None or namespace_for(self._xp, row.dtype) is not self._xp
        room = None if is_homeless else viewed_as(home, shape, row.dtype)
        return self._empty(shape, row.dtype) if room is None else room

    def _empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        return namespace_for(self._xp, dtype).empty(shape, dtype)

    def _shape(self, row: tuple[int, ...], count: int) -> tuple[int, ...]:
        axis = self._direction.axis % (len(row) + 1)
        return (*row[:axis], count, *row[axis:])


class Trips:
    """A Loop or a Scan."""

    def __init__(self, node: ir.Node, arena: Arena, env: ShapeEnv) -> None:
        [self._body] = bodies(node)
        self._node, self._arena = node, arena
        self._roles = parts = roles(node, self._body)
        self._is_scan = node.op_type == "Scan"
        self._carried = _slots(arena, parts.carried)
        """A Loop's first is its condition."""
        self._drivers = _slots(arena, parts.every_trip)
        """A Scan's scanned inputs, or a Loop's trip count if it has one."""
        self._fed = _slots(arena, parts.slices if self._is_scan else self._body.inputs[:1])
        """What each trip is given: its rows, or its number."""
        self._stacks = list(self._make_stacks(env))
        self._scanned: list[Array] = []
        self._trip, self._most_trips = 0, 0.0

    def bind(self, step: Step) -> Action:
        carried = self._roles.carried
        if step.kind == "enter":
            initial = self._node.inputs[0 if self._is_scan else 1 :]
            start = _bind_moves(self._arena, step, initial, carried)
            return lambda: self._enter(start)
        if step.kind == "trip":
            return lambda: None if self._begin_trip() else step.jump
        if step.kind == "repeat":
            hand_on = _bind_moves(self._arena, step, self._body.outputs, carried)
            return lambda: self._repeat(hand_on, step.jump)
        return self._leave

    def _enter(self, start: Action) -> None:
        self._trip = 0
        if self._is_scan:
            pairs = zip(self._drivers, self._directions("input"), strict=False)
            self._scanned = [way.rows(self._arena.xp, slot.value) for slot, way in pairs]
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

    def _make_stacks(self, env: ShapeEnv) -> Iterator[Stack]:
        slots, rows = self._arena.slots, self._body.outputs[len(self._carried) :]
        outputs = zip(rows, self._roles.stacked, self._directions("output"), strict=False)
        for row, stacked, direction in outputs:
            if stacked.name:
                info = env.get(row) or _declared(row)
                yield Stack(slots[name_of(row)], slots[stacked.name], info, direction)

    def _directions(self, side: str) -> Iterator[Direction]:
        """One for each scanned input or output, and then the default without end."""
        axes = scan_settings(self._node.attributes, f"scan_{side}_axes")
        flags = scan_settings(self._node.attributes, f"scan_{side}_directions")
        return map(Direction, axes, map(bool, flags))


def _declared(row: ir.Value) -> TensorInfo:
    sizes = (size if isinstance(size, int) else 0 for size in row.shape or ())
    return TensorInfo(row.dtype or ir.DataType.FLOAT, tuple(sizes))


def _slots(arena: Arena, values: Iterable[ir.Value | None]) -> list[Slot]:
    return [arena.slots[name_of(value)] for value in values if value is not None]


def _bind_moves(
    arena: Arena, step: Step, sources: Sequence[ir.Value | None], targets: Sequence[ir.Value]
) -> Action:
    """A parallel move: every target takes what its source was before the first copy."""
    handed = [
        (name_of(source), target.name)
        for source, target in zip(sources, targets, strict=False)
        if source and target.name
    ]
    copied = {target for _, target in step.copies}
    left_out = [(source, target) for source, target in handed if target not in copied]
    pairs = [(arena.slots[a], arena.slots[b]) for a, b in (*step.copies, *left_out)]
    givers = [arena.slots[source] for source, _ in handed]

    def hand_over() -> None:
        before = {slot: slot.value for slot in givers}
        for source, target in pairs:
            target.store(before.get(source, source.value))

    return hand_over
