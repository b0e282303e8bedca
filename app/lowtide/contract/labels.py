"""A sender's own names and values on a job, by which it can be found again."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

MOST_LABELS = 32

# Left out are what Postgres or UTF-8 can't hold, and what would break a line of a log.
_UNPRINTABLE = r"\x00-\x1f\x7f\ud800-\udfff"
_NAME = re.compile(f"[^={_UNPRINTABLE}]{{1,128}}")
_VALUE = re.compile(f"[^{_UNPRINTABLE}]{{0,256}}")


def parse_label(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ValueError(f"{text[:80]!r} is no label. Write it as name=value")
    _checked({name: value})
    return name, value


def _checked(labels: dict[str, str]) -> dict[str, str]:
    for name, value in labels.items():
        if not _NAME.fullmatch(name):
            raise ValueError(
                f"{name[:80]!r} is no label's name. Use 1 to 128 printable characters, without ="
            )
        if not _VALUE.fullmatch(value):
            raise ValueError(f"The label {name} needs a value of at most 256 printable characters")
    return labels


Labels = Annotated[dict[str, str], Field(max_length=MOST_LABELS), AfterValidator(_checked)]
