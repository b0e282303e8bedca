"""Single CSV cells, as spreadsheets write and read them."""

import re
from decimal import Decimal

_MAX_MAGNITUDE = 2**62
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([,.'\u2019_\s])\d{3}(\1\d{3})*(?P<zeros>(?!\1)[.,]0+)?")
_DECIMAL = re.compile(r"[+-]?\d+(?:[.,](?P<fraction>\d*))?(?:[eE](?P<exponent>[+-]?\d{1,2}))?")
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def whole_number(cell: str, *, decimal_mark: str) -> int:
    """Read `1024`, `1,024`, `1 024`, `1024.0` or `1.024E+03`; else a ValueError says why not.

    `decimal_mark` is "." where the file's dialect settles it, and empty where it doesn't.
    """
    if cell.isascii() and cell.isdigit() and len(cell) < 19:
        return int(cell)
    number = _written_number(cell.strip().replace("\u2212", "-"), decimal_mark)
    if abs(number) > _MAX_MAGNITUDE:
        raise ValueError("is too large")
    if number != int(number):
        raise ValueError("is not a whole number")
    return int(number)


def _written_number(text: str, decimal_mark: str) -> Decimal:
    if grouped := _GROUPED.fullmatch(text):
        mark, zeros = grouped[1], grouped["zeros"] or ""
        could_be_decimal = mark in ".," and text.count(mark) == 1 and not zeros
        if could_be_decimal and not decimal_mark and text.endswith("000"):
            raise ValueError("could have decimals or a thousands separator")
        if not (could_be_decimal and mark == decimal_mark):
            return Decimal(text.removesuffix(zeros).replace(mark, ""))
    if not (decimal := _DECIMAL.fullmatch(text)):
        raise ValueError("is not a whole number" if text else "is empty")
    if decimal["fraction"] and int(decimal["exponent"] or 0) > len(decimal["fraction"]):
        raise ValueError("may have been rounded by a spreadsheet")
    return Decimal(text.replace(",", "."))


def as_text(name: str) -> str:
    """Put an apostrophe before what a spreadsheet would run as a formula."""
    return f"'{name}" if _FORMULA.match(name) else name


def from_text(cell: str) -> str:
    """Undo `as_text`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
