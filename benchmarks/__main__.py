"""Measure lowtide, and rewrite the tables of docs/benchmarks.md.

A row whose inputs are missing, or whose case fails, stays as it was. The exit status is 1 if a case
failed or missed its target, or if nothing could be measured.
"""

import argparse
import sys
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from tempfile import TemporaryDirectory

from platformdirs import user_cache_path

from benchmarks.page import BadPage, read_entries
from benchmarks.runner import Outcome, run
from benchmarks.suite import Folders
from benchmarks.suites import SUITES

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"


def main(words: Sequence[str] | None = None) -> int:
    parser = _parser()
    arguments = parser.parse_args(words)
    try:
        chosen = _choose(arguments.suites, arguments.rows)
        for name in chosen:
            read_entries(arguments.page, SUITES[name])  # Better now than after the first case.
    except (LookupError, BadPage, OSError) as fault:
        parser.error(str(fault))
    if arguments.list:
        _list(chosen)
        return 0
    outcomes: list[Outcome] = []
    with TemporaryDirectory(prefix="benchmarks-") as scratch:
        folders = Folders(arguments.models, arguments.graphs, Path(scratch))
        for name, cases in chosen.items():
            outcomes += run(SUITES[name], cases, folders, arguments.page)
    _sum_up(outcomes, arguments.page)
    statuses = {outcome.status for outcome in outcomes}
    return 0 if statuses - {"skipped"} == {"measured"} else 1


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)}; by default all")
    add("--list", action="store_true", help="show the suites and their rows, and run nothing")
    add("--rows", nargs="+", default=["*"], metavar="ROW", help="only these; * is a wildcard")
    add(
        "--models",
        type=_path,
        default=user_cache_path("lowtide") / "benchmarks",
        metavar="FOLDER",
        help="has NAME.onnx and NAME.npz, and gets those that it lacks (default: %(default)s)",
    )
    add("--graphs", type=_path, metavar="FOLDER", help="has the clones that the page lists")
    add("--page", type=_path, default=PAGE, metavar="FILE", help="rewrite this copy of the page")
    return parser


def _path(given: str) -> Path:
    return Path(given).expanduser().resolve()


def _choose(names: Sequence[str], patterns: Sequence[str]) -> dict[str, list[str]]:
    """The cases to run, by suite."""
    if unknown := [name for name in names if name not in SUITES]:
        raise LookupError(f"There is no suite {unknown[0]}. Choose from {', '.join(SUITES)}.")
    offered = {name: SUITES[name].cases for name in names or SUITES}
    for pattern in patterns:
        if not any(fnmatchcase(case, pattern) for cases in offered.values() for case in cases):
            raise LookupError(f"No row is called {pattern}. --list shows each suite's rows.")
    chosen = {
        name: [case for case in cases if any(fnmatchcase(case, each) for each in patterns)]
        for name, cases in offered.items()
    }
    return {name: cases for name, cases in chosen.items() if cases}


def _list(chosen: dict[str, list[str]]) -> None:
    for name, cases in chosen.items():
        print(f"{name}: {SUITES[name].summary} (about {SUITES[name].minutes} min in all)")
        print(textwrap.indent(textwrap.fill(" ".join(cases), 92), "    "))


def _sum_up(outcomes: Sequence[Outcome], page: Path) -> None:
    written = sum(outcome.status in ("measured", "missed") for outcome in outcomes)
    print(f"\nWrote {written} of {len(outcomes)} cases to {page}.")
    alike = defaultdict(list)
    for outcome in outcomes:
        if outcome.status != "measured":
            alike[outcome.status, outcome.detail].append(outcome.case)
    for (status, detail), cases in alike.items():
        print(f"{status.capitalize()} {', '.join(cases)}: {detail}")


if __name__ == "__main__":
    sys.exit(main())
