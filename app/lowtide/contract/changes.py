"""A change of options: what advice carries, and how a command line spells it."""

import shlex
from collections.abc import Iterator

from pydantic import Field, JsonValue, computed_field

from lowtide.contract.record import Record

OptionValues = dict[str, JsonValue]

_FLAGS = {"slices": "--slice"}
"""Those that are not their option's name."""


class Change(Record):
    """What to do differently in another job on the same graph."""

    options: OptionValues = Field(
        default_factory=dict, description="Each takes the place of the job's own value."
    )

    @computed_field(description="The same change, on a command line.")  # type: ignore[prop-decorator]
    @property
    def flags(self) -> str:
        return shlex.join(self._words())

    def _words(self) -> Iterator[str]:
        for name, value in self.options.items():
            flag = _FLAGS.get(name, f"--{name.replace('_', '-')}")
            for each in value if isinstance(value, list) else [value]:
                yield from (flag,) if each is True else (flag, str(each))


class Advice(Change):
    """Something to try next. With no `options`, it takes a change to the input."""

    title: str
    reason: str
    needs_inputs: bool = Field(default=False, description="It is to send sample inputs.")

    def _words(self) -> Iterator[str]:
        yield from super()._words()
        if self.needs_inputs:
            yield from ("--inputs", "sample.npz")
