"""Columns and fields that are not read, and that would change the answer if they were.

Ignoring one would give a plan for another problem than the one that was meant, so it is refused,
unless all of its values ask for nothing.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from difflib import get_close_matches
from typing import NamedTuple

from lowtide.contract.quantities import plain

_BLANK = {"", "-", "none", "null", "n/a", "nan", "[]"}
_NO = ("0", "false", "no")
_SIZE_UNIT = re.compile(r"\b([kmgt]i?b|[a-z]+bytes?|bits?|words?|elements?)\b")


class Rule(NamedTuple):
    pattern: str
    """Of the name, as `words` gives it."""
    meaning: str
    fix: str
    is_harmless: Callable[[set[str]], bool]


def _only(*neutral: str) -> Callable[[set[str]], bool]:
    return lambda values: values.issubset(neutral)


_ALIGNMENT = Rule(r"(.* )?align.*", "an alignment", "Use the alignment option", _only("0", "1"))
_OFFSET = Rule(
    r"(.* )?(offsets?|addr|address)( .*)?|fixed|pinned",
    "a fixed offset",
    "Send a buffer list with an offset column",
    _only("-1", "false", "no"),
)
_UNIT = Rule(
    r"((size|bytes?|memory) )?units?",
    "the unit of sizes",
    "Give sizes in bytes",
    lambda values: not any(map(_SIZE_UNIT.search, values)),
)
_COPIES = Rule(
    r"count|quantity|qty|copies|instances|repeats?|multiplicity",
    "a number of copies",
    "List each copy by itself",
    _only("1"),
)
_PADDING = Rule(
    r"(pad|padding|guard)( bytes| size)?|padded( bytes| size)",
    "bytes besides the size",
    "Include them in the size",
    _only(*_NO),
)
_MEMORY = Rule(
    r"device|((mem|memory) ?)?(pool|bank|arena|space)( id)?|(mem|memory) ?(type|kind|region)",
    "separate memories",
    "Send one file for each",
    lambda values: len(values) < 2,
)
_SHARING = Rule(
    r"alias.*|view( of)?|in ?place.*|overwrites?|reuses?|same as|share[sd] with",
    "shared storage",
    'Use "alias_of" on the value',
    _only("false", "no"),
)

OF_BUFFERS = (
    _ALIGNMENT._replace(fix="Call it alignment"),
    _OFFSET._replace(fix="Call it offset"),
    _SHARING._replace(fix="Give such buffers one row"),
    Rule(r"conflicts?( with)?", "conflicts", "Make their lifetimes overlap", _only()),
    _COPIES,
    _PADDING,
    _MEMORY,
)
ELEMENT_SIZE = Rule(
    r"(element|elem|item|dtype) ?(size|bytes)|bytes per (element|item)",
    "that sizes count elements",
    "Give sizes in bytes, under the title bytes",
    _only("1"),
)
OF_GRAPHS = (_ALIGNMENT, _UNIT)
OF_VALUES = (_ALIGNMENT, _OFFSET, _UNIT, _COPIES, _PADDING, _MEMORY, _SHARING)
OF_NODES = (
    _MEMORY._replace(pattern="device"),
    _SHARING,
    Rule(
        r"(scratch|workspace|temp)( bytes| size| memory)?",
        "scratch memory",
        "List it as an output that nothing reads",
        _only(*_NO),
    ),
    Rule(
        r"(.* )?(recomput|remat).*|random|stateful|(has )?side effects?",
        "whether a node may run again",
        'Use "recompute"',
        _only(),
    ),
    Rule(
        r"before|depends( on)?|(control )?(deps|dependencies)|control inputs",
        "an order of nodes",
        'Use "after"',
        _only(),
    ),
)


def words(name: str) -> str:
    """`sizeBytes`, `size_bytes` and `Size-Bytes` are all `size bytes`."""
    return plain(re.sub(r"[_-]|(?<=[a-z]{2})(?=[A-Z])", " ", name))


def rule_for(name: str, rules: Sequence[Rule], optional: Sequence[str]) -> Rule | None:
    """A name close to one of the `optional` ones that are read is taken for a misspelling."""
    name = words(name[:200])
    if close := get_close_matches(name, optional, n=1, cutoff=0.8):
        return Rule(name, close[0], f"Call it {close[0]}", _only())
    return next((rule for rule in rules if re.fullmatch(rule.pattern, name)), None)


def objection(rule: Rule, values: Iterable[str]) -> str | None:
    """Why a column or field with these values can't be ignored, and the fix."""
    if rule.is_harmless({plain(value).removesuffix(".0") for value in set(values)} - _BLANK):
        return None
    return (
        f"may mean {rule.meaning}, and lowtide does not read it. {rule.fix}, or remove it if it is "
        "only a note"
    )
