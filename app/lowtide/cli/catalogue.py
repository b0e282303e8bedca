"""The catalogue of passes, as a terminal shows it."""

from collections.abc import Iterator

from lowtide.cli.terminal import Terminal
from lowtide.contract.passes import KIND_NAMES, PASSES, PassInfo
from lowtide.contract.wording import listing

_HEADINGS = {
    "what": "Transforms change what is computed. Each runs only with the option of its name.",
    "how": "The others change only how, and run wherever they can, in this order.",
}


def print_passes() -> None:
    terminal = Terminal()
    for changes, heading in _HEADINGS.items():
        terminal.say(heading, "bold")
        terminal.line()
        for info in PASSES.values():
            if info.changes == changes:
                terminal.say(f"  {info.name:<12}{info.summary}")
                terminal.say(f"{'':14}{' '.join(_conditions(info))}", "dim")
        terminal.line()


def _conditions(info: PassInfo) -> Iterator[str]:
    yield f"For {listing([KIND_NAMES[kind] for kind in info.kinds], 'or')}."
    target = [f"target={info.targets[0]}"] if len(info.targets) == 1 else []
    if needs := [*target, *info.needs]:
        yield f"Needs {listing(needs)}."
    rivals = [
        other.name
        for other in PASSES.values()
        if other is not info and {*other.targets} & {*info.targets} and not info.goes_with(other)
    ]
    if excluded := [*rivals, *info.refuses]:
        yield f"Excludes {listing(excluded)}."
