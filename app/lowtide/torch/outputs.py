"""Drops the outputs that a caller never reads, so that they need not exist.

A graph must make whole whatever it returns. `selected` is traced together with the model, so what
it leaves out is no result of the graph, and can be chunked or freed like any other value.
"""

import dataclasses
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from lowtide.contract.errors import BadOption
from lowtide.contract.wording import listing

Name = str | int
"""A field or a key, or a position in a tuple."""


def parse_outputs(given: object) -> tuple[Name, ...]:
    is_several = isinstance(given, Iterable) and not isinstance(given, str)
    names = tuple(given) if isinstance(given, Iterable) and is_several else (given,)
    if not names or not all(type(name) in (str, int) for name in names):
        raise BadOption(
            f'Option outputs: {given!r:.80} names no outputs. List those to keep, as in ["loss"], '
            "or their positions in a tuple, as in [0]."
        )
    return names


def selected(result: Any, kept: Sequence[Name]) -> tuple[Any, list[Name]]:
    """`result` with None for each part that is not kept, and the names of the parts that it had."""
    parts = _parts(result)
    present = [name for name, part in parts.items() if part is not None]
    left = {name: part if name in kept else None for name, part in parts.items()}
    if not parts:
        return result, present
    if _fields(result):
        return type(result)(**{str(name): part for name, part in left.items()}), present
    return type(result)(left if isinstance(result, Mapping) else left.values()), present


def check_present(kept: Sequence[Name], present: Sequence[Name]) -> None:
    """Runs outside the trace, where Dynamo would replace the error with one of its own."""
    missing = [repr(name) for name in kept if name not in present]
    if missing and not present:
        raise BadOption(
            "Option outputs: the call returned no dict, dataclass or tuple to choose from. "
            "Leave the option out."
        )
    if missing:
        raise BadOption(
            f"Option outputs: the call returned no {listing(missing)}, only "
            f"{listing([repr(name) for name in present])}. Name those that you read. A model "
            "usually returns a loss only if it is given labels."
        )


def _parts(result: Any) -> dict[Name, Any]:
    if names := _fields(result):
        return {name: getattr(result, name) for name in names}
    if isinstance(result, Mapping):
        return dict(result.items())
    return dict(enumerate(result)) if isinstance(result, tuple | list) else {}


def _fields(result: Any) -> Sequence[str]:
    """Those of a dataclass or a named tuple."""
    if isinstance(result, tuple):
        return getattr(result, "_fields", ())
    # PyTorch 2.11 can't trace `is_dataclass` for all types, nor `hasattr` for an OrderedDict.
    if type(result) is not OrderedDict and hasattr(result, "__dataclass_fields__"):
        return [field.name for field in dataclasses.fields(result) if field.init]
    return ()
