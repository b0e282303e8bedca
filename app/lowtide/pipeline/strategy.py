"""The strategy compiler: which passes a job may run, and why it leaves out the others.

It picks the best chain of transforms, and then the best chain of the other passes that go with it.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from lowtide.contract.errors import StrategyConflict
from lowtide.contract.options import Options
from lowtide.contract.passes import KIND_NAMES, PASSES, Kind, PassInfo
from lowtide.contract.results import DisabledPass, Strategy
from lowtide.contract.wording import listing


@dataclass(frozen=True)
class Traits:
    """What passes ask of an input."""

    kind: Kind
    operators: Collection[str] = ()


def compile_strategy(traits: Traits, options: Options) -> Strategy:
    """The passes to try. A transform that is asked for and left out is a StrategyConflict."""
    asked = {*options.enabled, *_transforms_of(options)}
    obstacles = {
        name: obstacle
        for name, info in PASSES.items()
        if (obstacle := next(_obstacles(info, traits, options), None))
    }
    usable = [info for name, info in PASSES.items() if name not in obstacles]
    transforms = best_chain([info for info in usable if info.changes == "what"], asked)
    _refuse_missing_transforms(asked, _reasons(transforms, obstacles))
    others = [
        info
        for info in usable
        if info.changes == "how" and all(info.goes_with(each) for each in transforms)
    ]
    chain = [*transforms, *best_chain(others, asked, [info.name for info in transforms])]
    reasons = _reasons(chain, obstacles)
    return Strategy(
        applied=[name for name in PASSES if name not in reasons],
        disabled=[DisabledPass(name=name, reason=reason) for name, reason in reasons.items()],
    )


def _transforms_of(options: Options) -> list[str]:
    given = options.model_dump(exclude_defaults=True)
    return [name for name, info in PASSES.items() if info.changes == "what" and name in given]


def _obstacles(info: PassInfo, traits: Traits, options: Options) -> Iterator[str]:
    """What rules a pass out, whatever the other passes are."""
    if traits.kind not in info.kinds:
        needed = " or ".join(KIND_NAMES[each] for each in info.kinds)
        yield f"It needs {needed}, and this is {KIND_NAMES[traits.kind]}."
    if info.changes == "what" and info.name not in _transforms_of(options):
        yield f"It runs only with the option {info.name}."
    if info.name in options.disabled:
        where = "disable option names" if info.name in options.disable else "strategy disables"
        yield f"The {where} it."
    if options.target not in info.targets:
        yield f"It needs target={info.targets[0]}{_because(info.reasons.get(options.target))}."
    if info.memory not in (None, options.memory):
        yield f"It needs memory={info.memory}."
    if options.portable and not info.portable:
        yield f"It has no portable form{_because(info.reasons.get('portable'))}."
    for operator in info.refuses:
        if operator in traits.operators:
            yield f"It can't work on {operator}{_because(info.reasons.get(operator))}."


def _reasons(chain: Sequence[PassInfo], obstacles: Mapping[str, str]) -> dict[str, str]:
    left_out = (info for info in PASSES.values() if info not in chain)
    return {info.name: obstacles.get(info.name) or _conflict(info, chain) for info in left_out}


def _conflict(info: PassInfo, chain: Sequence[PassInfo]) -> str:
    for rival in reversed(chain):
        if not info.goes_with(rival):
            why = info.reasons.get(rival.name) or rival.reasons.get(info.name)
            return f"The {rival.name} pass excludes it{_because(why)}."
    missing = [name for name in info.needs if PASSES[name] not in chain]
    return f"It needs the {listing(missing)} pass, which does not run."


def _because(reason: str | None) -> str:
    return f", because {reason}" if reason else ""


def _refuse_missing_transforms(asked: Collection[str], reasons: Mapping[str, str]) -> None:
    missing = [name for name in reasons if name in asked and PASSES[name].changes == "what"]
    if missing:
        causes = (
            f"The {name} pass was asked for and can't run. {reasons[name]}" for name in missing
        )
        raise StrategyConflict(
            f"{' '.join(causes)} Change that, or leave {listing(missing)} out of the request."
        )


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
