"""What every pass is: it proposes parameters for a program, and applies them.

A pass holds no state and changes nothing that it is given. `propose` may search, and may depend on
the clock. `apply` is deterministic, so a pass's name and parameters are all that the plan cache
needs to repeat its work.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Set
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

from lowtide.contract.options import Options
from lowtide.passes.program import Program
from lowtide.solvers.effort import Effort

ProgramT = TypeVar("ProgramT", bound=Program)
ParametersT = TypeVar("ParametersT")


def small_request_limit(max_overhead: float) -> float:
    """A small request may always be slowed by 17%, which is a fraction of a millisecond."""
    return max(max_overhead, 0.17)


class Inapplicable(Exception):
    """A pass has nothing to propose. The message is a sentence that tells the user why."""


@dataclass(frozen=True)
class Constraints:
    budget_bytes: int | None
    """Of the planned peak or, for packing, of the arena."""
    max_overhead: float
    """What the earlier passes have left, as a share of the program's own cost."""
    effort: Effort
    options: Options
    enabled: Set[str]
    """The passes that the job may run, for one that plans ahead for another."""


@dataclass(frozen=True)
class Forecast:
    """A pass's own estimate of what it would make, so that most proposals are never applied."""

    peak_bytes: int
    inner_bytes: int
    """The peak without the outputs."""
    overhead: float
    """On a CPU core, with dispatch and caches counted."""
    planned_overhead: float
    """By the cost graph."""
    added_nodes: int
    guarded_weight_bytes: int = 0
    """If small requests must go around its loops: the weights that both paths then multiply by."""


@dataclass(frozen=True)
class Proposal(Generic[ParametersT]):
    parameters: ParametersT
    forecast: Forecast | None = None


@dataclass(frozen=True)
class Applied(Generic[ProgramT]):
    program: ProgramT
    summary: str
    is_idle: bool = False
    """The pass found nothing to do, and `summary` says why."""


class Pass(ABC, Generic[ProgramT, ParametersT]):
    name: ClassVar[str]
    """Its row in the catalogue."""
    parameters: ClassVar[object]
    """Their type, which pydantic can store. They go by position, never by a name or a weight."""
    only_prepares: ClassVar[bool] = False
    """Its rewrite is for later passes, and is delivered only in a result that saves memory."""

    def warm_up(self, program: ProgramT) -> None:
        """Compile what `propose` needs, before its time starts to count."""

    @abstractmethod
    def propose(
        self, program: ProgramT, constraints: Constraints
    ) -> Iterable[Proposal[ParametersT]]:
        """The best first. It may raise Inapplicable."""

    @abstractmethod
    def apply(self, program: ProgramT, parameters: ParametersT) -> Applied[ProgramT]: ...


class FixedPass(Pass[ProgramT, None]):
    """A pass that has nothing to choose."""

    parameters = None

    def propose(self, program: ProgramT, constraints: Constraints) -> Iterable[Proposal[None]]:
        yield Proposal(None)
