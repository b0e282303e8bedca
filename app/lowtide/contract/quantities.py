"""Numbers, sizes, shares and shapes, as people type and read them."""

import re
import unicodedata
from dataclasses import dataclass
from decimal import Decimal

from pydantic import ByteSize

MOST_BYTES = 1 << 62

_SIZE = re.compile(r"(.*?[\d.]) ?([a-z]*?) ?(?:b|bytes?)?")
_SPELT_OUT = re.compile(r"(?<=[kmgt])(?:ilo|ega|iga|era|[ie]b(?=i))")
_SHARE = re.compile(r"(.*?) ?(?:%|per ?cent)")
_BRACKETED = re.compile(r"(?:torch\.size)?[\[({ ]*(.*?)[,\])} ]*")
_MOST_TYPED_CHARACTERS = 400


def _grammar(decimal_mark: str, grouping_mark: str) -> re.Pattern[str]:
    """Groups have three digits, or in India two before the last. An exponent rules them out."""
    return re.compile(
        rf"(?=[+-]?[{decimal_mark}]?\d)(?P<sign>[+-]?)(?P<whole>\d{{0,30}}|"
        rf"(?!.*e)[1-9]\d{{0,2}}(?P<mark>[{grouping_mark}'_ ])"
        rf"(?:(?:\d{{3}}(?P=mark)){{0,9}}|(?:\d{{2}}(?P=mark)){{1,9}})\d{{3}})"
        rf"(?:[{decimal_mark}](?P<fraction>\d{{0,30}}))?(?P<exponent>e[+-]?\d{{1,2}})?"
    )


_GRAMMARS = {".": _grammar(".", ","), ",": _grammar(",", ".")}


@dataclass(frozen=True)
class Share:
    """A part of some whole: 0.5 is 50%."""

    fraction: float

    def __str__(self) -> str:
        return f"{self.fraction * 100:.10f}".rstrip("0").rstrip(".") + "%"


@dataclass(frozen=True)
class SizeRange:
    """The sizes that a dimension may have. Both ends are included."""

    low: int
    high: int

    def __contains__(self, size: int) -> bool:
        return self.low <= size <= self.high

    def __str__(self) -> str:
        return f"{self.low}..{self.high}" if self.varies else str(self.high)

    @property
    def varies(self) -> bool:
        return self.low < self.high


def plain(text: str) -> str:
    """In lower case, with single ordinary spaces and none of the marks of typesetting."""
    if not text.isascii():
        text = re.sub("[\u200b-\u200f\ufeff]", "", unicodedata.normalize("NFKC", text))
        text = text.replace("\u2212", "-").replace("\u2019", "'")
    return " ".join(text.lower().split())


def readings(text: str) -> dict[str, Decimal]:
    """What a number is worth with each decimal mark that it can have. `1,024` has two values."""
    text = plain(text)
    matches = ((mark, grammar.fullmatch(text)) for mark, grammar in _GRAMMARS.items())
    return {mark: _value(match) for mark, match in matches if match}


def parse_count(text: str) -> int:
    """`1024`, `1,024`, `1024.0` or `1e6`; else a ValueError says why not."""
    values = readings(text)
    if len(set(values.values())) > 1 and "." in text:
        raise _ambiguous(text)
    number = values.get(".", values.get(","))
    if number is None or number != int(number):
        raise ValueError(f"{text!r:.80} is not a whole number. Write it in plain digits")
    return int(number)


def parse_range(text: str) -> SizeRange:
    """`1..32`, or `8` for that size alone; else a ValueError says why not."""
    ends = re.split(r" ?\.{2,3} ?", _typed(text))
    if len(ends) > 2 or not all(map(readings, ends)):
        raise ValueError(
            f"{text!r:.80} is not a whole number or a range. Write it as in 8, or 1..32"
        )
    low, high = parse_count(ends[0]), parse_count(ends[-1])
    if low > high:
        raise ValueError(f"{text!r} is an empty range. Put the least size first: {high}..{low}")
    return SizeRange(low, high)


def parse_share(text: str) -> Share | None:
    """None if it does not end in a per cent sign."""
    match = _SHARE.fullmatch(_typed(text))
    if not match or (number := _amount(match[1], text)) is None:
        return None
    return Share(float(number / 100))


def parse_bytes(text: str) -> int | None:
    """`512MiB`, `2 GB` or `1048576`. kB, MB and GB count in 1000s; KiB, MiB and GiB in 1024s.

    None if it is no size. A ValueError says so if it could be either of two.
    """
    if not (match := _SIZE.fullmatch(_typed(text))):
        return None
    digits, prefix = match.groups()
    if prefix:
        # ByteSize gets only the unit, since it would read `0,5 GiB` as 0 and `1,048,576` as 1.
        unit_bytes = ByteSize.byte_sizes.get(_SPELT_OUT.sub("", prefix) + "b")
        number = _amount(digits, text)
        return None if unit_bytes is None or number is None else int(number * int(unit_bytes))
    is_size = any(each >= 0 and each == int(each) for each in readings(digits).values())
    return parse_count(digits) if is_size else None


def parse_shape(text: str) -> tuple[int, ...]:
    """`1x3x224`, `1,3,224`, `1 3 224` or `[1, 3, 224]`; else a ValueError says why not."""
    match = _BRACKETED.fullmatch(_typed(text))
    inside = match[1] if match else ""
    sizes = re.split("[x\u00d7*]" if re.search("[x\u00d7*]", inside) else " ?[,;] ?| ", inside)
    if match and match[0] and not inside:
        return ()
    # A leading zero gives away the thousands of `1,024`.
    if not all(re.fullmatch(r" ?(0|[1-9][\d,_]*) ?", size) for size in sizes):
        raise ValueError(f"{text!r:.80} is no shape. Give every size, as in 1x3x224x224")
    return tuple(map(parse_count, sizes))


def format_bytes(size: int) -> str:
    for unit, shift in (("TiB", 40), ("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if (scaled := size / (1 << shift)) >= 1:
            return f"{scaled:.{0 if scaled >= 100 else 1 if scaled >= 10 else 2}f} {unit}"
    return f"{size} B"


def _value(match: re.Match[str]) -> Decimal:
    sign, whole, mark, fraction, exponent = match.groups("")
    return Decimal(f"{sign}0{whole.replace(mark, '')}.{fraction}{exponent}")


def _typed(text: str) -> str:
    """Without the quotes that a shell or an environment file left on."""
    return plain(text).strip("\"' ") if len(text) <= _MOST_TYPED_CHARACTERS else ""


def _amount(digits: str, text: str) -> Decimal | None:
    """Before a unit a point is a decimal point, but a comma may be either."""
    values = readings(digits)
    if len(set(values.values())) > 1 and "," in digits:
        raise _ambiguous(text)
    number = values.get(".", values.get(","))
    return None if number is None or number.is_signed() else number


def _ambiguous(text: str) -> ValueError:
    return ValueError(
        f"{text!r} could have decimals or a thousands separator. "
        "Write thousands without one, and decimals with a point and a unit"
    )
