"""Progress on stderr: a line for each message and, on a terminal only, a spinner."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.progress import Progress as Spinner
from rich.progress import SpinnerColumn, TextColumn, TimeElapsedColumn

from lowtide.cli.terminal import Terminal
from lowtide.contract.progress import OnProgress, Progress
from lowtide.contract.wording import printable


@contextmanager
def showing_progress(*, quiet: bool) -> Iterator[OnProgress | None]:
    if quiet:
        yield None
        return
    terminal = Terminal(stderr=True)
    wheel = SpinnerColumn("line" if terminal.options.ascii_only else "dots")
    columns = wheel, TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    started = time.monotonic()
    still = not terminal.is_terminal or terminal.is_dumb_terminal
    with Spinner(*columns, console=terminal, transient=True, disable=still) as spinner:
        task = spinner.add_task("")

        def show(progress: Progress) -> None:
            spinner.update(task, description=printable(progress.stage))
            if progress.message:
                seconds = time.monotonic() - started
                terminal.say(f"{seconds:5.1f}s  {progress.stage:<10} {progress.message}", "dim")

        yield show
