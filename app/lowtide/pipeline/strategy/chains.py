"""The best chain of passes in which every pair is compatible."""

from collections.abc import Collection, Iterator, Sequence

from lowtide.contract.passes import PassInfo


def best_chain(
    passes: Sequence[PassInfo], asked: Collection[str], given: Collection[str] = ()
) -> list[PassInfo]:
    """The chain with the most passes of `asked`, then the longest, then the first listed.

    A pass's needs must be in the chain, or among the passes `given`.
    """

    def is_whole(chain: list[PassInfo]) -> bool:
        present = {*given, *(info.name for info in chain)}
        return all(present.issuperset(info.needs) for info in chain)

    def merit(chain: list[PassInfo]) -> tuple[int, int]:
        return sum(info.name in asked for info in chain), len(chain)

    return max(filter(is_whole, _chains([], passes, set())), key=merit)


def _chains(
    start: list[PassInfo], admitted: Sequence[PassInfo], seen: set[frozenset[str]]
) -> Iterator[list[PassInfo]]:
    """Each set of passes that can be a chain, in its first order. `admitted` may follow `start`.

    What may follow a chain depends on its members and not on their order, so each set is extended
    once: 2^n steps at most, where trying every order would take n!.
    """
    if (members := frozenset(info.name for info in start)) in seen:
        return
    seen.add(members)
    yield start
    for info in admitted:
        rest = [each for each in admitted if each is not info and each.name in info.followers]
        yield from _chains([*start, info], rest, seen)
