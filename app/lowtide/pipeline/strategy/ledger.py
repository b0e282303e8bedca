"""What becomes of a compiled strategy while its job runs."""

from collections.abc import Collection

from lowtide.contract.passes import PASSES
from lowtide.contract.results import DisabledPass, Strategy


class Passes:
    """Every pass of the catalogue ends a job either applied or disabled with a reason."""

    def __init__(self, compiled: Strategy) -> None:
        self._applied: set[str] = set()
        self._reasons = {each.name: each.reason for each in compiled.disabled}

    def wants(self, name: str) -> bool:
        return name not in self._reasons

    def apply(self, name: str) -> None:
        """Record that the pass ran. Its stage's summary says what it did."""
        self._applied.add(name)

    def disable(self, name: str, reason: str) -> None:
        """Leave the pass out, or take it back. The first reason given is the one that stays."""
        self._reasons.setdefault(name, reason)

    def reasons(self, names: Collection[str]) -> dict[str, str]:
        """For those of the named passes that are disabled."""
        return {name: reason for name, reason in self._reasons.items() if name in names}

    def strategy(self) -> Strategy:
        applied = [name for name in PASSES if name in self._applied and self.wants(name)]
        disabled = [
            DisabledPass(name=name, reason=self._reasons.get(name, "The job had no use for it."))
            for name in PASSES
            if name not in applied
        ]
        return Strategy(applied=applied, disabled=disabled)
