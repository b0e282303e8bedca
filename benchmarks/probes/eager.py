"""What inserting a node into an eager session costs, as the session grows."""

from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np

from benchmarks.timing import Action, in_turns
from lowtide.eager import Session

_ROUNDS = 50


def insertion_seconds(node_counts: Sequence[int], *, record: bool) -> list[float]:
    with ExitStack() as stack:
        sessions = [Session() for _ in node_counts]
        for session in sessions if record else ():
            stack.enter_context(session.record())
        insertions = list(map(_grown, sessions, node_counts))
        return [timing.median_seconds for timing in in_turns(insertions, _ROUNDS)]


def _grown(session: Session, node_count: int) -> Action:
    """Gives the session a chain of that many nodes, and returns what adds one more."""
    tip = session.variable(np.ones(16, np.float32))

    def insert() -> None:
        nonlocal tip
        tip = -tip

    for _ in range(node_count - 1):
        insert()
    return insert
