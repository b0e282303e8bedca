"""JSON from outside, held to what every later parser, store and reply can carry."""

import json
import re
import reprlib
from contextlib import suppress
from itertools import chain
from typing import Any

from lowtide.contract.limits import MOST_JSON_NESTING

_TOO_DEEP = f"it is nested deeper than the limit of {MOST_JSON_NESTING} levels"

_SLIPS = (
    (r"\Z", "the text ends early, so it may be cut short"),
    (r"//|/\*|#", "there is a comment, which JSON does not allow"),
    (r"```", "there is a Markdown code fence, which is no part of JSON"),
    (r"['\u2018\u201c\u201d]", 'text needs straight double quotes (")'),
    (r"True|False|None", "JSON spells these true, false and null"),
    (r"(?i)-?(nan|inf)\b", "a number is not finite"),
    (r"[\u00a0\u202f\u200b\ufeff]", "there is a non-breaking or invisible space"),
)
"""By the text at which the parser stopped. Its own words say only what it expected."""


def load_json(text: str | bytes) -> Any:
    """The document, in any Unicode encoding, or a ValueError that says where and why not."""
    try:
        unmarked = text.removeprefix("\ufeff") if isinstance(text, str) else text
        return json.loads(unmarked, object_pairs_hook=_without_repeats)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    except UnicodeDecodeError as error:
        raise ValueError(f"byte {error.start} is not valid {error.encoding}") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"at line {error.lineno}, column {error.colno}, {_slip(error)}") from None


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


def _slip(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos : error.pos + 20]
    # Python 3.13 stops at the comma, and earlier versions at the bracket.
    if "trailing comma" in error.msg or (before.endswith(",") and after.startswith(("]", "}"))):
        return "there is a trailing comma, which JSON does not allow"
    if error.msg.startswith("Unterminated"):
        return "a string never ends, so the text may be cut short"
    causes = (cause for pattern, cause in _SLIPS if re.match(pattern, after))
    return next(causes, f"the parser stops at {after!r}: {error.msg.removesuffix(' at').lower()}")
