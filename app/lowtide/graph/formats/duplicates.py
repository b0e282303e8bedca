"""A second column for a quantity, as `bytes` beside `size`, must agree with the first."""

import re

from lowtide.contract.quantities import plain
from lowtide.graph.formats.cells import cell_readings
from lowtide.graph.formats.columns import BYTES, IN_BYTES, Column

_WITH_UNIT = re.compile(r"(.*?) ?([kmg]?i?b|bytes?)?", re.DOTALL)
_EITHER = {f"{prefix}b": (1000**power, 1024**power) for power, prefix in enumerate("kmg", 1)}
_FACTORS = {unit: (size,) for unit, size in BYTES.items()} | _EITHER


def is_comparable(column: Column, read: Column) -> bool:
    """`size (elements)` is another quantity than `size`, and `start (ms)` than `lower`."""
    if column.name in IN_BYTES:
        return column.unit in _FACTORS
    return column.name in ("lower", "upper") and column.time_unit == read.time_unit


def agrees(column: Column, cell: str, value: int, row_unit: str) -> bool:
    """A cell without digits says nothing, and one in a larger unit may be rounded."""
    if not any(map(str.isdigit, cell)):
        return True
    if column.name not in IN_BYTES:
        return value - column.past_end in cell_readings(cell).values()
    match = _WITH_UNIT.fullmatch(plain(cell[:200]))
    digits, unit = match.groups("") if match else ("", "")
    factors = _FACTORS.get(unit or (column.unit if column.has_unit else row_unit), ())
    return any(
        abs(number * factor - value) < max(1, factor * 10 ** int(number.as_tuple().exponent))
        for number in cell_readings(digits).values()
        for factor in factors
    )
