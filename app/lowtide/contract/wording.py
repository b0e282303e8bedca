"""Small pieces of the sentences that errors and results are made of."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

_MOST_LISTED = 8
_MOST_OFFERED = 30


def listing(names: Sequence[str], conjunction: str = "and") -> str:
    """`a, b and c`, cut short if there are many."""
    if len(names) > _MOST_LISTED:
        return f"{', '.join(names[:_MOST_LISTED])} and {len(names) - _MOST_LISTED} more"
    if len(names) > 1:
        return f"{', '.join(names[:-1])} {conjunction} {names[-1]}"
    return "".join(names)


def counted(count: int, noun: str) -> str:
    """`1 node`, `2,000 nodes`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name or, failing that, all of them."""
    names = list(known)
    if nearest := get_close_matches(name.lower(), names, n=1):
        return f"Did you mean {nearest[0]}?"
    more = f" and {len(names) - _MOST_OFFERED} more" if len(names) > _MOST_OFFERED else ""
    offered = ", ".join(names[:_MOST_OFFERED])
    return f"Choose from {offered}{more}." if names else "There are none to choose from."


def printable(text: str) -> str:
    """Control characters are spelt out, so a name can't move a cursor, or forge or turn a line."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
