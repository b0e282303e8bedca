"""JSON from outside, held to what every later parser, store and reply can carry."""

import json
import reprlib
from contextlib import suppress
from itertools import chain
from typing import Any

from lowtide.contract.limits import MOST_JSON_NESTING

_TOO_DEEP = f"it is nested deeper than the limit of {MOST_JSON_NESTING} levels"


def load_json(text: str | bytes) -> Any:
    """The document, in any Unicode encoding, or a ValueError that says where and why not."""
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    except json.JSONDecodeError as error:
        rest = error.doc[error.pos : error.pos + 20]
        raise ValueError(f"{error}, at {repr(rest) if rest else 'the end of the text'}") from None


def parse_json(text: str | bytes) -> Any:
    """The same, for a document that is passed on whole: of bounded depth, and all Unicode."""
    document = load_json(text)
    level = [document]
    for _ in range(MOST_JSON_NESTING + 1):
        if not is_unicode("".join(each for each in level if isinstance(each, str))):
            raise ValueError(r"a string has half of a surrogate pair, such as \ud800")
        if not (holders := [each for each in level if isinstance(each, list | dict)]):
            return document
        values = (each.values() for each in holders if isinstance(each, dict))
        level = [*chain.from_iterable(holders), *chain.from_iterable(values)]
    raise ValueError(_TOO_DEEP)


def is_unicode(text: str) -> bool:
    with suppress(UnicodeEncodeError):
        text.encode()
        return True
    return False


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        seen: dict[str, Any] = {}
        for key, value in pairs:
            if key in seen:
                name, first, second = map(reprlib.repr, (key, seen[key], value))
                raise ValueError(f"one object gives the key {name} twice, as {first} and {second}")
            seen[key] = value
    return fields
