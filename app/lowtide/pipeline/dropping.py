"""An optimizing pass that fails is dropped with a warning, and the job goes on without it."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from lowtide.contract.errors import BadInput
from lowtide.contract.passes import PASSES
from lowtide.files.staging import filled_the_disk
from lowtide.pipeline.context import Context
from lowtide.pipeline.strategy import Passes

_Found = TypeVar("_Found")

_SUSPECTS = {"measure": ("release",), "pin": ("recompute", "order")}
"""The passes at work in a stage that does not bear their name."""


def dropping_failed_passes(context: Context, search: Callable[[], _Found]) -> _Found:
    """What `search` finds. After each failure it starts again, with one pass fewer."""
    while True:
        before = context.snapshot()
        begun = len(context.trail)
        try:
            return search()
        except BadInput:
            raise
        except Exception as error:
            if filled_the_disk(error):
                raise
            if context.strict or not (culprit := _culprit(context.trail[begun:], before.passes)):
                raise
            context.rewind(before)
            _drop(context, culprit, f"{type(error).__name__}: {error}"[:300].rstrip(". "))


def _culprit(trail: Sequence[str], passes: Passes) -> str | None:
    """The pass that ran last: it raised, or it left what a check then refused."""
    suspects = (name for stage in reversed(trail) for name in _SUSPECTS.get(stage, (stage,)))
    optional = (name for name in suspects if name in PASSES and PASSES[name].changes == "how")
    return next(filter(passes.wants, optional), None)


def _drop(context: Context, name: str, cause: str) -> None:
    context.disturbed = True
    context.passes.disable(name, f"It failed with {cause}.")
    for info in PASSES.values():
        if name in info.needs:
            context.passes.disable(info.name, f"It needs the {name} pass, which failed.")
    context.warn(
        f"The {name} pass failed with {cause}, and the job went on without it. "
        "This is a fault in lowtide: please report it."
    )
