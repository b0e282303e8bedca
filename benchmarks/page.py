"""The marked blocks of a Markdown page, each with one suite's table. Nothing else is touched.

    <!-- NAME -->
    | the table |

    Measured on this machine.
    ¹ Measured on that one. <!-- /NAME -->

Every row keeps the line of the run that it came from, so a part of a table can be regenerated.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.suite import Suite

_MARKS = "⁰¹²³⁴⁵⁶⁷⁸⁹"


class BadPage(Exception):
    pass


@dataclass(frozen=True)
class Entry:
    """A row as the page has it."""

    case: str
    cells: Mapping[str, str]
    origin: str


def read_entries(page: Path, suite: Suite[Any]) -> list[Entry]:
    _, block, _ = _around_block(page, suite.name)
    return _parse(block)


def replace_entries(page: Path, suite: Suite[Any], fresh: Sequence[Entry]) -> None:
    """They take the place of their cases' rows. Rows of cases that the suite has lost go too."""
    before, block, after = _around_block(page, suite.name)
    renewed = {entry.case for entry in fresh}
    every = [*fresh, *(entry for entry in _parse(block) if entry.case not in renewed)]
    ordered = [entry for case in suite.cases for entry in every if entry.case == case]
    draft = page.with_name(f".{page.name}.draft")
    draft.write_bytes(f"{before}\n{render(suite, ordered)} {after}".encode())
    draft.replace(page)


def render(suite: Suite[Any], entries: Sequence[Entry]) -> str:
    """Columns with no figure are left out. The commonest origin needs no mark."""
    origins = [origin for origin, _ in Counter(entry.origin for entry in entries).most_common()]
    marks = {origin: _mark(rank) for rank, origin in enumerate(origins)}
    rows = [{**each.cells, suite.case_title: each.case + marks[each.origin]} for each in entries]
    columns = {
        title: "---" if is_text else "--:"
        for title, is_text in suite.is_text_by_title.items()
        if any(row.get(title) for row in rows)
    }
    body = (_line(row.get(title, "") for title in columns) for row in rows)
    notes = (f"{mark} {origin}".strip() for origin, mark in marks.items())
    return "\n".join([_line(columns), _line(columns.values()), *body, "", *notes])


def _around_block(page: Path, name: str) -> tuple[str, str, str]:
    text, start, end = page.read_bytes().decode(), f"<!-- {name} -->", f"<!-- /{name} -->"
    if not (text.count(start) == text.count(end) == 1 and text.index(start) < text.index(end)):
        raise BadPage(f"{page} must have {start} and then {end}, once each, around its table.")
    first, last = text.index(start) + len(start), text.index(end)
    return text[:first], text[first:last], text[last:]


def _parse(block: str) -> list[Entry]:
    lines = [line.strip() for line in block.splitlines() if line.strip()]
    table = [_cells(line) for line in lines if line.startswith("|")]
    notes = (line for line in lines if not line.startswith("|"))
    origins = {note.removesuffix(text := note.lstrip(_MARKS)): text.strip() for note in notes}
    return [
        Entry(
            case := first.rstrip(_MARKS),
            dict(zip(table[0][1:], rest, strict=False)),
            origins.get(first.removeprefix(case), "Measured on an unknown machine."),
        )
        for first, *rest in table[2:]
    ]


def _mark(rank: int) -> str:
    return "".join(_MARKS[int(digit)] for digit in str(rank)) if rank else ""


def _line(cells: Iterable[str]) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def _cells(line: str) -> list[str]:
    return [cell.strip().replace(r"\|", "|") for cell in re.split(r"(?<!\\)\|", line)[1:-1]]
