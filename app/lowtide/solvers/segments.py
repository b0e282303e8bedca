"""Finds the order with the least peak, by dynamic programming over the sets of tasks that are done.

The graph is first split into segments at the tasks that have the same place in every order. The
bytes live depend only on the set that is done, so asking "is there an order within this limit?"
visits each set once. A chain of tasks that fits the limit and leaves no more live than before is
run at once: live bytes are submodular in the set, so running it sooner harms no later step.

This is a beam search: of the sets of each size, only the few with the least live bytes are kept.
The beam widens until nothing is dropped, and the answer is then exact. If the work allowed runs
out first, the best order so far is returned.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

from lowtide.solvers.effort import Deadline

Block = tuple[int, int]
"""A piece of storage, by number, and its bytes."""

_MOST_TASKS = 600
_WIDENING = 4


class Task(NamedTuple):
    """Tasks are numbered in a runnable order."""

    needs: tuple[int, ...]
    holds: tuple[Block, ...]
    """What it reads that is freed after its last reader."""
    written_bytes: int
    kept_bytes: int
    """The part of `written_bytes` that outlives its step."""
    overwrites: tuple[tuple[Block, ...], ...] = ()
    """For each result that can be written in place, the blocks that would do."""


def saved_bytes(task: Task, dies: Callable[[int], bool]) -> int:
    """What writing in place saves, given which blocks the task is the last to read."""
    taken: dict[int, int] = {}
    for offered in task.overwrites:
        for block, size_bytes in offered:
            if block not in taken and dies(block):
                taken[block] = size_bytes
                break
    return sum(taken.values())


def profile(tasks: Sequence[Task], order: Iterable[int]) -> tuple[list[int], list[int]]:
    """The bytes live before each step, and during it."""
    ordered = [tasks[number] for number in order]
    last = {block: step for step, task in enumerate(ordered) for block, _ in task.holds}
    before, during, live_bytes = [], [], 0
    for step, task in enumerate(ordered):
        dying = {block: size for block, size in task.holds if last[block] == step}
        before.append(live_bytes)
        during.append(live_bytes + task.written_bytes - saved_bytes(task, dying.__contains__))
        live_bytes += task.kept_bytes - sum(dying.values())
    return before, during


def segments(tasks: Sequence[Task]) -> list[range]:
    """Runs of tasks that keep their place in every order, in O(E).

    A task that all earlier ones lead to, and that leads to all later ones, is a segment by itself.
    """
    count = len(tasks)
    first_user = [count] * count
    for number in reversed(range(count)):
        for need in tasks[number].needs:
            first_user[need] = number
    last_needs = [max(task.needs, default=-1) for task in tasks]
    reach = list(accumulate(first_user, max, initial=0))
    back = list(accumulate(reversed(last_needs), min, initial=count))[::-1]
    bottlenecks = [at for at in range(count) if reach[at] <= at <= back[at + 1]]
    borders = sorted({0, count, *bottlenecks, *(at + 1 for at in bottlenecks)})
    return [range(start, stop) for start, stop in pairwise(borders)]


@dataclass
class Allowance:
    """Work is counted in tasks tried."""

    tries: int
    deadline: Deadline

    @property
    def is_spent(self) -> bool:
        return self.tries <= 0 or self.deadline.has_passed


class _State(NamedTuple):
    """`done` and `ready` are sets of tasks, as bits."""

    live_bytes: int
    done: int
    ready: int
    peak_bytes: int
    task: int = -1
    previous: "_State | None" = None


def least_peak(tasks: Sequence[Task], allowance: Allowance) -> list[int]:
    """The highest segment goes first, and the others need only get as low as it did.

    So a segment that is like an earlier one takes that one's order: it starts no higher.
    """
    order = list(range(len(tasks)))
    before, during = profile(tasks, order)
    last_reader = {block: at for at, task in enumerate(tasks) for block, _ in task.holds}
    peaks = {span: max(during[span.start : span.stop]) for span in segments(tasks)}
    movable = [span for span in peaks if 1 < len(span) <= _MOST_TASKS]
    floor_bytes = max((peaks[s] for s in peaks.keys() - set(movable)), default=0)
    solved: dict[Hashable, list[int]] = {}
    for span in sorted(movable, key=peaks.__getitem__, reverse=True):
        if peaks[span] <= floor_bytes:
            break
        if (kind := _fingerprint(tasks, span, last_reader)) not in solved:
            segment = _Segment(tasks, span, last_reader, before[span.start], allowance)
            found = segment.improved(peaks[span], floor_bytes)
            solved[kind] = _path(found) if found else list(range(len(span)))
            floor_bytes = max(floor_bytes, found.peak_bytes if found else peaks[span])
        order[span.start : span.stop] = [span.start + task for task in solved[kind]]
    return order


def _fingerprint(tasks: Sequence[Task], span: range, last_reader: dict[int, int]) -> Hashable:
    """Equal for segments that differ only in their place, and in what is live around them."""
    numbers: dict[int, int] = {}

    def freed(blocks: tuple[Block, ...]) -> tuple[Block, ...]:
        inside = (each for each in blocks if last_reader.get(each[0], -1) in span)
        return tuple((numbers.setdefault(block, len(numbers)), size) for block, size in inside)

    return tuple(
        task._replace(
            needs=tuple(sorted(need - span.start for need in task.needs if need in span)),
            holds=freed(task.holds),
            overwrites=tuple(map(freed, task.overwrites)),
        )
        for task in tasks[span.start : span.stop]
    )


class _Segment:
    def __init__(
        self,
        tasks: Sequence[Task],
        span: range,
        last_reader: dict[int, int],
        live_bytes: int,
        allowance: Allowance,
    ) -> None:
        self._tasks = tasks[span.start : span.stop]
        self._allowance = allowance
        self._needs = [0] * len(span)
        self._users: list[list[int]] = [[] for _ in span]
        self._readers: defaultdict[int, int] = defaultdict(int)
        for at, task in enumerate(self._tasks):
            for need in (need - span.start for need in task.needs if need in span):
                self._needs[at] |= 1 << need
                self._users[need].append(at)
            for block, _ in task.holds:
                # A reader in a later segment is a bit that is never done.
                self._readers[block] |= 1 << at | (last_reader[block] not in span) << len(span)
        ready = sum(1 << at for at, needs in enumerate(self._needs) if not needs)
        self._start = _State(live_bytes, 0, ready, 0)

    def improved(self, peak_bytes: int, floor_bytes: int) -> _State | None:
        """The end of the best order found below `peak_bytes`. Each success doubles the stride."""
        best, width, stride_bytes = None, 1, 1
        while peak_bytes > floor_bytes and not self._allowance.is_spent:
            limit_bytes = max(peak_bytes - stride_bytes, floor_bytes)
            found, is_exact = self._within(limit_bytes, width)
            if found:
                stride_bytes = 2 * (peak_bytes - found.peak_bytes)
                best, peak_bytes = found, found.peak_bytes
            elif is_exact:
                floor_bytes, stride_bytes = limit_bytes + 1, 1
            else:
                width, stride_bytes = width * (_WIDENING if stride_bytes == 1 else 1), 1
        return best

    def _within(self, limit_bytes: int, width: int) -> tuple[_State | None, bool]:
        """An order within the limit, and whether no set was dropped on the way."""
        layers: list[dict[int, _State]] = [{} for _ in range(len(self._tasks) + 1)]
        layers[0][0], is_exact = self._start, True
        for layer in layers[:-1]:
            is_exact &= len(layer) <= width
            for state in heapq.nsmallest(width, layer.values()):
                if self._allowance.is_spent:
                    return None, False
                for following in self._moves(state, limit_bytes):
                    layers[following.done.bit_count()].setdefault(following.done, following)
            layer.clear()
        return next(iter(layers[-1].values()), None), is_exact

    def _moves(self, state: _State, limit_bytes: int) -> list[_State]:
        moves = []
        for task in _members(state.ready):
            if (first := self._run(state, task)).peak_bytes > limit_bytes:
                continue
            if free := self._free_chain(first, state.live_bytes, limit_bytes):
                return [free]
            moves.append(first)
        return moves

    def _free_chain(self, state: _State, live_bytes: int, limit_bytes: int) -> _State | None:
        """Follow the last task's only user, and so on, until no more than `live_bytes` are live."""
        while state.live_bytes > live_bytes:
            users = self._users[state.task]
            if len(users) != 1 or not state.ready >> users[0] & 1:
                return None
            if (state := self._run(state, users[0])).peak_bytes > limit_bytes:
                return None
        return state

    def _run(self, state: _State, number: int) -> _State:
        self._allowance.tries -= 1
        task, done = self._tasks[number], state.done | 1 << number
        waiting, ready = ~done, state.ready ^ 1 << number
        for user in self._users[number]:
            if not self._needs[user] & waiting:
                ready |= 1 << user
        dying = {block: size for block, size in task.holds if not self._readers[block] & waiting}
        step_bytes = state.live_bytes + task.written_bytes
        if dying and task.overwrites:
            step_bytes -= saved_bytes(task, dying.__contains__)
        live_bytes = state.live_bytes + task.kept_bytes - sum(dying.values())
        return _State(live_bytes, done, ready, max(state.peak_bytes, step_bytes), number, state)


def _members(bits: int) -> Iterator[int]:
    while bits:
        yield (lowest := bits & -bits).bit_length() - 1
        bits ^= lowest


def _path(state: _State) -> list[int]:
    tasks = []
    while state.previous is not None:
        tasks.append(state.task)
        state = state.previous
    return tasks[::-1]
