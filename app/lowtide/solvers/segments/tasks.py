"""Nodes as ordering sees them, and the points that every order of them must pass."""

from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

Block = tuple[int, int]
"""A piece of storage, by number, and its bytes."""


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
    waists = [at for at in range(count) if reach[at] <= at <= back[at + 1]]
    borders = sorted({0, count, *waists, *(at + 1 for at in waists)})
    return [range(start, stop) for start, stop in pairwise(borders)]
