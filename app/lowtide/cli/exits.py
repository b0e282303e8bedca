"""How a command ends: its exit status, and what it says about an error."""

import os
import sys
import traceback
from enum import IntEnum
from typing import TYPE_CHECKING

from lowtide.cli.text import printable

if TYPE_CHECKING:
    from lowtide.contract.errors import Problem


class Status(IntEnum):
    INTERNAL_ERROR = 1
    BAD_INPUT = 2
    BUDGET_NOT_MET = 3


def problem_of(error: Exception) -> "Problem":
    from lowtide.contract.errors import LowtideError

    if not isinstance(error, LowtideError):
        cause = f"{type(error).__name__}: {error}".rstrip(": .")
        error = LowtideError(f"{cause}. Set LOWTIDE_DEBUG=1 to see where it happened.")
    problem = error.problem()
    # JSON needs this too: a file's name may hold bytes that are no text at all.
    return problem.model_copy(update={"detail": printable(problem.detail)})


def explain(error: Exception) -> Status:
    """Say what went wrong on stderr, and give the status to exit with."""
    if os.environ.get("LOWTIDE_DEBUG"):
        traceback.print_exception(error)
    problem = problem_of(error)
    print(f"{problem.title}: {problem.detail}", file=sys.stderr)
    return Status.BAD_INPUT if problem.status < 500 else Status.INTERNAL_ERROR
