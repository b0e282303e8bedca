"""Walks over any graph that is given as a function from a node to its neighbours."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

_Node = TypeVar("_Node", bound=Hashable)


def post_order(
    roots: Sequence[_Node], needs: Callable[[_Node], Sequence[_Node]]
) -> Iterator[_Node]:
    """Each node once, after all that it needs. Roots and needs are taken as they are listed.

    It takes O(E), and keeps its own stack because graphs are deeper than Python's.
    """
    pending = [(root, False) for root in reversed(roots)]
    entered: set[_Node] = set()
    while pending:
        node, is_ready = pending.pop()
        if is_ready:
            yield node
        elif node not in entered:
            entered.add(node)
            pending.append((node, True))
            pending += ((need, False) for need in reversed(needs(node)))


def reachable(
    roots: Iterable[_Node], following: Callable[[_Node], Iterable[_Node]]
) -> Iterator[_Node]:
    """The roots and all that they lead to, each once, and before `following` is asked about it."""
    pending = list(dict.fromkeys(roots))
    seen = set(pending)
    for node in pending:
        yield node
        for other in following(node):
            if other not in seen:
                seen.add(other)
                pending.append(other)
