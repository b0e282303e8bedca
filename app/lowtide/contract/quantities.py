"""Sizes and shares, as people type and read them."""

import re
from dataclasses import dataclass
from decimal import Decimal

MOST_BYTES = 1 << 62

_NUMBER = r"(\d{1,30}(?:\.\d{0,30})?|\.\d{1,30})"
_SIZE = re.compile(rf"{_NUMBER}\s*(?:([kmgt])(i?)b?|b|bytes?)?", re.IGNORECASE)
_SHARE = re.compile(rf"{_NUMBER}\s*%")
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:,\d{3}){2,}|\d+(?:_\d{3})+")


@dataclass(frozen=True)
class Share:
    """A part of some whole: 0.5 is 50%."""

    fraction: float

    def __str__(self) -> str:
        return f"{self.fraction * 100:.10f}".rstrip("0").rstrip(".") + "%"


def parse_share(text: str) -> Share | None:
    match = _SHARE.fullmatch(text.strip())
    return Share(float(Decimal(match[1]) / 100)) if match else None


def parse_bytes(text: str) -> int | None:
    """`512MiB`, `2 GB` or `1048576`. kB, MB and GB count in 1000s; KiB, MiB and GiB in 1024s."""
    text = text.strip()
    if _GROUPED.fullmatch(text):
        text = re.sub("[,_]", "", text)
    if not (match := _SIZE.fullmatch(text)):
        return None
    number, prefix, binary = Decimal(match[1]), match[2], match[3]
    if not prefix:
        return int(number) if number == int(number) else None
    unit: int = (1024 if binary else 1000) ** ("kmgt".index(prefix.lower()) + 1)
    return int(number * unit)


def format_bytes(size: int) -> str:
    for unit, shift in (("TiB", 40), ("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if (scaled := size / (1 << shift)) >= 1:
            return f"{scaled:.{0 if scaled >= 100 else 1 if scaled >= 10 else 2}f} {unit}"
    return f"{size} B"
