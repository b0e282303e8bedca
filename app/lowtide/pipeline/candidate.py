"""A candidate is a program together with the log of steps that make it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, Generic

from lowtide.contract.errors import BadInput, LowtideError
from lowtide.files.staging import filled_the_disk
from lowtide.passes.base import Applied, Forecast, Inapplicable, Pass, ProgramT
from lowtide.runtime.ort.failures import RunFailed


class PassFailed(LowtideError):
    def __init__(self, name: str, error: Exception) -> None:
        self.name, self.cause = name, f"{type(error).__name__}: {error}"[:300].rstrip(". ")
        super().__init__(f"The {name} pass failed with {self.cause}.")


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """A fault becomes that pass's. What is wrong with the input or the machine does not."""
    try:
        yield
    except (BadInput, Inapplicable, PassFailed, RunFailed):
        raise
    except Exception as error:
        if filled_the_disk(error) or not name:
            raise
        raise PassFailed(name, error) from error


@dataclass(frozen=True)
class Step:
    pass_: Pass[Any, Any]
    parameters: object


@dataclass(frozen=True, eq=False)
class Candidate(Generic[ProgramT]):
    """Its last step is applied when its program is first needed."""

    start: ProgramT
    parent: "Candidate[ProgramT] | None" = None
    step: Step | None = None
    forecast: Forecast | None = None

    def then(self, step: Step, forecast: Forecast | None = None) -> "Candidate[ProgramT]":
        return Candidate(self.start, self, step, forecast)

    @cached_property
    def applied(self) -> Applied[ProgramT]:
        if self.parent is None or self.step is None:
            return Applied(self.start, "", is_idle=True)
        program = self.parent.program
        with blaming(self.name):
            return self.step.pass_.apply(program, self.step.parameters)

    @property
    def program(self) -> ProgramT:
        return self.applied.program

    @property
    def name(self) -> str:
        """Of its last step's pass."""
        return self.step.pass_.name if self.step else ""

    @property
    def is_rewrite(self) -> bool:
        """Whether its last step changed the model, and not only its plan."""
        return self.parent is not None and self.program.code != self.parent.program.code

    @property
    def lineage(self) -> list["Candidate[ProgramT]"]:
        """What it was after each of its steps."""
        return [*self.parent.lineage, self] if self.parent else []


def replay(start: ProgramT, steps: Iterable[Step]) -> Candidate[ProgramT]:
    return reduce(Candidate.then, steps, Candidate(start))
