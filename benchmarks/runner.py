"""Runs cases, and writes each one's rows to the page as soon as it has them."""

import traceback
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from benchmarks import machine
from benchmarks.page import Entry, render, replace_entries
from benchmarks.suite import MISSES, Folders, Missing, Suite


@dataclass(frozen=True)
class Outcome:
    case: str
    status: Literal["measured", "missed", "skipped", "failed"]
    detail: str = ""


def run(suite: Suite[Any], cases: Iterable[str], folders: Folders, page: Path) -> Iterator[Outcome]:
    for case in cases:
        label = f"{suite.name}/{case}"
        print(f"\n{label}", flush=True)
        try:
            entries = _measure(suite, case, folders)
        except Missing as missing:
            print(missing)
            yield Outcome(label, "skipped", str(missing))
        except Exception as fault:  # The other cases may be worth an hour.
            traceback.print_exc()
            yield Outcome(label, "failed", f"{type(fault).__name__}: {fault}")
        else:
            print(render(suite, entries), flush=True)
            replace_entries(page, suite, entries)
            misses = ", ".join(sorted({entry.cells[MISSES] for entry in entries} - {""}))
            yield Outcome(label, "missed" if misses else "measured", misses)


def _measure(suite: Suite[Any], case: str, folders: Folders) -> list[Entry]:
    origin = machine.origin(suite.libraries)
    return [Entry(case, suite.cells(row), origin) for row in suite.cases[case](folders)]
