"""How a command ends: its exit status, and what it says about an error."""

import os
import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lowtide.contract.errors import Problem


class Status(IntEnum):
    INTERNAL_ERROR = 1
    BAD_INPUT = 2
    BUDGET_NOT_MET = 3
    OUT_OF_MEMORY = 4


@contextmanager
def stoppable() -> Iterator[None]:
    """Work that is told to stop cleans up first, and says what it did."""
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    except (KeyboardInterrupt, SystemExit) as stop:
        _complain(*getattr(stop, "__notes__", ()))
        raise
    finally:
        signal.signal(signal.SIGTERM, previous)


def explain(error: Exception, *, as_json: bool) -> Status:
    """Say what went wrong on stderr, and with --json on stdout too. Gives the exit status."""
    from lowtide.cli.terminal import print_json
    from lowtide.contract.errors import LowtideError, OutOfMemory

    if os.environ.get("LOWTIDE_DEBUG"):
        traceback.print_exception(error)
    problem = _problem_of(error)
    if as_json:
        print_json(problem)
    notes = getattr(error, "__notes__", ()) if isinstance(error, LowtideError) else ()
    _complain(f"{problem.title}: {problem.detail}", *notes)
    if problem.type.endswith(f":{OutOfMemory.code}"):  # It may be a server's.
        return Status.OUT_OF_MEMORY
    return Status.BAD_INPUT if problem.status < 500 else Status.INTERNAL_ERROR


def _problem_of(error: Exception) -> "Problem":
    from lowtide.contract.errors import BadOption, LowtideError
    from lowtide.contract.wording import printable

    if hasattr(error, "format_message"):  # Their base is click's or typer's, by typer's release.
        error = BadOption(error.format_message())
    if not isinstance(error, LowtideError):
        cause = f"{type(error).__name__}: {error}".rstrip(": .")
        error = LowtideError(f"{cause}. Set LOWTIDE_DEBUG=1 to see where it happened.")
    problem = error.problem()
    # JSON needs this too: a file's name may hold bytes that are no text at all.
    return problem.model_copy(update={"detail": printable(problem.detail)})


def _complain(*lines: str) -> None:
    from lowtide.cli.terminal import Terminal

    for line in lines:
        Terminal(stderr=True).say(line)
