"""What a suite is: the columns of one table, the cases that give its rows, and cell formats."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

Row = TypeVar("Row")

MISSES = "misses"

MIB = 1 << 20

# How the names of a decoder's cache begin, among its inputs and among its outputs.
PAST, PRESENT = "past_key_values.", "present."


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


def mib(size_bytes: float) -> str:
    return f"{size_bytes / MIB:.1f}"


def times(ratio: float, digits: int = 2) -> str:
    return f"{ratio:.{digits}f}x"


def excess(share: float) -> str:
    """Exactly none is told apart from too little to show."""
    return f"{share:.3%}" if share else "0"


def error(share: float) -> str:
    return f"{share:.3f}" if share >= 0.01 else f"{share:.1e}".replace("e-0", "e-")


def code(text: str) -> str:
    return f"`{text}`" if text else ""
