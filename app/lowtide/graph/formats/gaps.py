"""The `gaps` cell of a buffer list: `3-5 8-9@0:16`."""

import re
from collections.abc import Iterable
from itertools import pairwise

from lowtide.graph.buffers import Buffer, Gap
from lowtide.graph.formats.text import quoted

# Word processors turn the hyphen into an en dash.
_GAP = re.compile(r"(-?\d{1,19})[-\u2013](-?\d{1,19})(?:@(\d{1,19}):(\d{1,19}))?")


def read_gaps(cell: str, buffer: Buffer, past_end: int) -> tuple[Gap, ...]:
    """In order of time, without the empty ones; else a ValueError says what is wrong."""
    every = (_gap(text, buffer, past_end) for text in cell.split())
    gaps = sorted(gap for gap in every if gap.lower < gap.upper)
    for earlier, later in pairwise(gaps):
        if later.lower < earlier.upper:
            raise ValueError(f"two gaps both cover step {later.lower}. Merge or shorten them")
    return tuple(gaps)


def written_gaps(gaps: Iterable[Gap]) -> str:
    return " ".join(
        f"{lower}-{upper}@{bottom}:{top}" if bottom < top else f"{lower}-{upper}"
        for lower, upper, bottom, top in gaps
    )


def _gap(text: str, buffer: Buffer, past_end: int) -> Gap:
    if not (match := _GAP.fullmatch(text)):
        raise ValueError(
            f"the gap {quoted(text)} is not like 3-5 or 3-5@0:16. Put spaces between gaps, "
            "and in a spreadsheet make the column text, or it turns them into dates"
        )
    lower, upper, bottom, top = map(int, match.groups("0"))
    if not buffer.lower <= lower <= upper + past_end <= buffer.upper:
        raise ValueError(
            f"the gap {quoted(text)} runs backwards or outside the buffer's lifetime. "
            "Give steps of that lifetime, the earlier first"
        )
    if not bottom <= top <= buffer.size:
        raise ValueError(
            f"the window of the gap {quoted(text)} runs backwards or outside the buffer. "
            f"Give bytes from 0 to {buffer.size}, the lower first"
        )
    return Gap(lower, upper + past_end, bottom, top)
