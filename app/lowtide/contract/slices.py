"""The option `slices`: a part of an output, written as numpy indexes an array."""

import re
from dataclasses import dataclass
from types import EllipsisType

from lowtide.contract.limits import MOST_RANK

Entry = int | slice | EllipsisType

_EXAMPLE = "'logits[:, -1:]'"
_SUBSCRIPTED = re.compile(r"(.+)\[([^\[\]]*)\]", re.DOTALL)
_INTEGER = re.compile(r"[+-]?[0-9]{1,40}")


@dataclass(frozen=True)
class OutputSlice:
    output: str
    index: tuple[Entry, ...]

    def __str__(self) -> str:
        return f"{self.output}[{', '.join(map(_spelled, self.index))}]"

    @property
    def by_axis(self) -> dict[int, int | slice]:
        """The axes after a `...` count from the back."""
        gap = self.index.index(...) if ... in self.index else len(self.index)
        return {
            at if at < gap else at - len(self.index): entry
            for at, entry in enumerate(self.index)
            if not isinstance(entry, EllipsisType)
        }


def parse_slice(text: str) -> OutputSlice:
    """The last brackets hold the index, so a name may have others. Raises ValueError."""
    if (found := _SUBSCRIPTED.fullmatch(text.strip())) is None:
        if text.rstrip().endswith("]]"):
            raise ValueError(f"{text!r} has a list for an index. Use a range, as in {_EXAMPLE}")
        raise ValueError(
            f"{text!r} is no slice. Write an output's name and then its index in brackets, all in "
            f"quotes, as in {_EXAMPLE}"
        )
    entries = found[2].strip().removesuffix(",").split(",")
    index = tuple(_entry(entry.strip(), text) for entry in entries)
    if index.count(...) > 1:
        raise ValueError(f"{text!r} has more than one `...`. Keep one, and write `:` for an axis")
    if len(index) > MOST_RANK:
        raise ValueError(f"{text!r} has more than {MOST_RANK} indices. Give one for each axis")
    return OutputSlice(found[1].strip(), index)


def _entry(entry: str, text: str) -> Entry:
    if entry == "...":
        return ...
    if _INTEGER.fullmatch(entry):
        return int(entry)
    bounds = [bound.strip() for bound in entry.split(":")]
    if len(bounds) not in (2, 3) or not all(map(_INTEGER.fullmatch, filter(None, bounds))):
        raise ValueError(
            f"{text!r} has {repr(entry) if entry else 'nothing'} for an index. Each is an integer, "
            f"a range START:STOP or START:STOP:STEP, or `...`, as in {_EXAMPLE}"
        )
    rows = slice(*(int(bound) if bound else None for bound in bounds))
    if rows.step == 0:
        raise ValueError(f"{text!r} has a step of 0. Leave the step out, or give another")
    return rows


def _spelled(entry: Entry) -> str:
    if isinstance(entry, slice):
        bounds = (entry.start, entry.stop, entry.step)
        return ":".join("" if bound is None else str(bound) for bound in bounds).removesuffix(":")
    return "..." if entry is ... else str(entry)
