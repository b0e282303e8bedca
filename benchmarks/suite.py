"""What a suite is: the columns of one table, and the cases that give its rows."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

Row = TypeVar("Row")

MISSES = "misses"


class Missing(Exception):
    """A case can't run here. The message says what it lacks, and how to get it."""


@dataclass(frozen=True)
class Folders:
    models: Path
    graphs: Path | None
    scratch: Path
    """Lasts as long as the command, so suites can share work."""


@dataclass(frozen=True)
class Column(Generic[Row]):
    title: str
    cell: Callable[[Row], str]
    is_text: bool = False


@dataclass(frozen=True)
class Suite(Generic[Row]):
    name: str
    summary: str
    minutes: int
    """Roughly, on two idle cores."""
    case_title: str
    """Of the first column, which has each row's case."""
    columns: Sequence[Column[Row]]
    cases: Mapping[str, Callable[[Folders], Iterable[Row]]]
    libraries: Sequence[str] = ()
    """Distributions that must be installed. The table gives their versions."""
    targets: Mapping[str, Callable[[Row], bool]] | None = None
    """Whether a row meets each target, by what to call a miss."""

    @property
    def is_text_by_title(self) -> dict[str, bool]:
        own = {column.title: column.is_text for column in self.columns}
        return {self.case_title: True, **own, MISSES: True}

    def cells(self, row: Row) -> dict[str, str]:
        misses = (miss for miss, is_met in (self.targets or {}).items() if not is_met(row))
        own = {column.title: column.cell(row) for column in self.columns}
        return {**own, MISSES: ", ".join(misses)}
