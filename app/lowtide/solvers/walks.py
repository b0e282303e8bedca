"""The depth-first walk behind every order that runs a node only when another needs it."""

from collections.abc import Callable, Hashable, Iterator, Sequence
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
