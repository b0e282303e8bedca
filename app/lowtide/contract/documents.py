"""JSON from outside, held to what every later parser, store and reply can carry."""

import json
from contextlib import suppress
from itertools import chain
from typing import Any

from lowtide.contract.limits import MOST_JSON_NESTING

_TOO_DEEP = f"it is nested deeper than the limit of {MOST_JSON_NESTING} levels"


def parse_json(text: str | bytes) -> Any:
    """The document, or a ValueError that says why not."""
    try:
        document = json.loads(text)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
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
