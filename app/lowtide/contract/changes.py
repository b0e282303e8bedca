"""A change of options: what advice carries, and how a command line spells it."""

import shlex
from collections.abc import Iterator

from pydantic import Field, JsonValue

from lowtide.contract.record import Record

OptionValues = dict[str, JsonValue]

_FLAGS = {"slices": "--slice"}
"""Those that are not their option's name."""


def _words(options: OptionValues) -> Iterator[str]:
    for name, value in options.items():
        flag = _FLAGS.get(name, f"--{name.replace('_', '-')}")
        for each in value if isinstance(value, list) else [value]:
            yield from (flag,) if each is True else (flag, str(each))


class Change(Record):
    """What to do differently in another job on the same graph."""

    options: OptionValues = Field(
        default_factory=dict, description="Each takes the place of the job's own value."
    )
    # No computed field, for which FastAPI would split `Options` into two schemas.
    flags: str = Field(
        default_factory=lambda fields: shlex.join(_words(fields["options"])),
        description="The same change, on a command line.",
    )


class Advice(Change):
    """Something to try next. With no `options`, it takes a change to the input."""

    title: str
    reason: str
    needs_inputs: bool = Field(default=False, description="It is to send sample inputs.")
