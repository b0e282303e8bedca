"""Output for a terminal or a pipe, on which names from a graph or a server stay text."""

import io
import os
import sys
from collections.abc import Iterable, Sequence

from pydantic import BaseModel
from rich.cells import cell_len
from rich.console import Console

from lowtide.contract.wording import printable


class Terminal(Console):
    """Only a real terminal gets escape codes, even where a CI system has set FORCE_COLOR."""

    def __init__(self, *, stderr: bool = False) -> None:
        stream = sys.stderr if stderr else sys.stdout
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # A name may not fit the locale.
        super().__init__(
            stderr=stderr,
            force_terminal=bool(stream and stream.isatty()),
            color_system=None if os.environ.get("NO_COLOR") else "auto",
            markup=False,
            emoji=False,
            highlight=False,
        )

    def say(self, text: str, style: str | None = None) -> None:
        """Left to the terminal to wrap, so that paths can be copied and lines searched for."""
        self.print(printable(text), style=style, soft_wrap=True)

    def warn(self, warnings: Iterable[str]) -> None:
        for warning in warnings:
            self.say(f"Warning: {warning}", "yellow")

    def columns(self, rows: Sequence[Sequence[str]]) -> None:
        """A line for each row, however narrow the terminal, so that `grep` and `cut` work."""
        cells = [list(map(printable, row)) for row in rows]
        widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
        for row in cells:
            padded = (c + " " * (w - cell_len(c)) for c, w in zip(row, widths, strict=True))
            self.say("  ".join(padded).rstrip())

    def on_broken_pipe(self) -> None:
        """A reader such as `head` has seen enough. The work goes on, and keeps its exit status."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


def print_json(document: BaseModel) -> None:
    Terminal().out(document.model_dump_json(indent=2, ensure_ascii=True), highlight=False)
