"""The `lowtide` command. Each command imports what it needs when it runs, so help is instant."""

import sys
from contextlib import suppress
from itertools import takewhile
from typing import Annotated

import typer

from lowtide.cli import engine, jobs, keys, service
from lowtide.cli.exits import explain
from lowtide.cli.help import HELP_FLAGS, help_asked_by
from lowtide.contract.version import VERSION

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": HELP_FLAGS, "max_content_width": 100},
)

for command in (
    engine.optimize,
    engine.inspect,
    engine.run,
    engine.passes,
    service.serve,
    service.worker,
    service.migrate,
):
    app.command()(command)
app.add_typer(jobs.app)
app.add_typer(keys.app)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"lowtide {VERSION}")
        raise typer.Exit


@app.callback()
def _lowtide(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Makes computation graphs fit in memory."""


def main() -> None:
    words = sys.argv[1:]
    if text := help_asked_by(words, app):
        with suppress(BrokenPipeError):
            typer.echo(text)
        sys.exit(0)
    # Read here, since a line that can't be parsed must still be answered in JSON.
    as_json = "--json" in takewhile(lambda word: word != "--", words)
    try:
        sys.exit(app(words, prog_name="lowtide", standalone_mode=not as_json) or 0)
    except Exception as error:
        sys.exit(explain(error, as_json=as_json))
