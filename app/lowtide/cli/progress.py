"""Progress on stderr: a line for each message and, on a terminal only, a spinner."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress as Spinner
from rich.progress import SpinnerColumn, TextColumn, TimeElapsedColumn

from lowtide.cli.text import printable
from lowtide.contract.progress import OnProgress, Progress


@contextmanager
def showing_progress(*, quiet: bool) -> Iterator[OnProgress | None]:
    if quiet:
        yield None
        return
    console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    started = time.monotonic()
    # Asked of the stream itself: CI systems set FORCE_COLOR, and their logs can't redraw a line.
    animate = console.file.isatty()
    with Spinner(*columns, console=console, transient=True, disable=not animate) as spinner:
        task = spinner.add_task("")

        def show(progress: Progress) -> None:
            spinner.update(task, description=progress.stage)
            if progress.message:
                line = f"{time.monotonic() - started:5.1f}s  {progress.stage:<10}"
                console.print(line, printable(progress.message), style="dim")

        yield show
