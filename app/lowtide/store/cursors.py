"""A cursor names a place in a listing and no row, so rows may come and go between pages."""

import re
from datetime import UTC, datetime, timedelta

from lowtide.contract.errors import BadInput

_EPOCH, _TICK = datetime.fromtimestamp(0, UTC), timedelta(microseconds=1)


def cursor_at(time: datetime, tie_breaker: str) -> str:
    return f"{(time - _EPOCH) // _TICK:x}-{tie_breaker}"


def place_of(cursor: str, tie_breaker_pattern: str) -> tuple[datetime, str]:
    if not (place := re.fullmatch(f"([0-9a-f]{{1,14}})-({tie_breaker_pattern})", cursor)):
        raise bad_cursor(cursor)
    return _EPOCH + int(place[1], 16) * _TICK, place[2]


def bad_cursor(cursor: str) -> BadInput:
    return BadInput(f"{cursor[:80]!r} is no cursor. Pass the previous page's next_cursor.")
