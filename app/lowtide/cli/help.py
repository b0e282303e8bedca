"""A command's help, found without parsing its line, for which typer would import pydantic."""

from collections.abc import Sequence

import typer
from typer.core import TyperGroup
from typer.main import get_command

HELP_FLAGS = ["-h", "--help"]


def help_asked_by(words: Sequence[str], app: typer.Typer) -> str | None:
    """For a line of commands' names and then a help flag. Any other is typer's to answer."""
    if not words or words[-1] not in HELP_FLAGS:
        return None
    command = get_command(app)
    context = typer.Context(command, info_name="lowtide", **command.context_settings)
    for word in words[:-1]:
        if not isinstance(command, TyperGroup) or word not in command.commands:
            return None
        command = command.commands[word]
        context = typer.Context(command, parent=context, info_name=word)
    return context.get_help()
