"""Which passes a job runs, and why it leaves out the others."""

from lowtide.contract.options import Options
from lowtide.contract.passes import KIND_NAMES, PASSES, Kind, PassInfo
from lowtide.contract.results import DisabledPass, Strategy


class Passes:
    """Every pass of the catalogue ends a job either applied or disabled with a reason."""

    def __init__(self, kind: Kind, options: Options) -> None:
        self._applied: list[str] = []
        self._reasons = {
            info.name: reason
            for info in PASSES.values()
            if (reason := _obstacle(info, kind, options))
        }

    def wants(self, name: str) -> bool:
        return name not in self._reasons

    def apply(self, name: str) -> None:
        """Record that the pass ran. Its stage's summary says what it did."""
        if name not in self._applied:
            self._applied.append(name)

    def disable(self, name: str, reason: str) -> None:
        """Leave the pass out, or take it back. The first reason given is the one that stays."""
        self._reasons.setdefault(name, reason)

    def strategy(self) -> Strategy:
        applied = [name for name in self._applied if self.wants(name)]
        disabled = [
            DisabledPass(name=name, reason=self._reasons.get(name, "The job had no use for it."))
            for name in PASSES
            if name not in applied
        ]
        return Strategy(applied=applied, disabled=disabled)


def _obstacle(info: PassInfo, kind: Kind, options: Options) -> str | None:
    if kind not in info.kinds:
        needed = " or ".join(KIND_NAMES[each] for each in info.kinds)
        return f"It needs {needed}, and this is {KIND_NAMES[kind]}."
    if info.name in options.disable:
        return "The disable option names it."
    if info.needs_arena and options.target != "arena":
        return f"It needs target=arena, because {info.needs_arena}."
    if info.on_request and info.name not in options.enable:
        return "It runs only if the enable option names it."
    for name in options.enable:
        if info.name in PASSES[name].excludes:
            return f"The {name} pass excludes it."
    return None
