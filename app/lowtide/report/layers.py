"""Reads a layer out of a name, as in /encoder/layer.3/attention/MatMul or layers.3.attn.qkv."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

_MOST_CHARACTERS = 400
_MOST_ENDINGS = 5

_DOTTED = re.compile(r"[A-Za-z]\.\d+\.[A-Za-z]")
_UNDERSCORED = re.compile(r"(.*?(?:layer|block|stage)s?_?\d+)_([a-z]*)", re.IGNORECASE)
_NUMBERED = re.compile(
    r"(.*?(?:[^./][./_]|[A-Za-z]{2}))(\d+)(?=$|[./])([./][^./\d][^./]*(?:\.\d+)?)?"
)
_OUTERMOST = re.compile(r"[^./]*(?:[./][^./]+)?")
_ENDING = re.compile(r"[.:/#][^.:/#]*$")


class Layer(NamedTuple):
    """From fine to coarse: `layer.3/attention`, `layer.3`, and `layer.*/attention`."""

    part: str
    block: str
    family: str

    @classmethod
    def plain(cls, name: str) -> "Layer":
        return cls(name, name, name)


def layer_in(name: str) -> Layer | None:
    """Of a node or a value, if its name has a path. A gradient goes with its own node."""
    name = name[:_MOST_CHARACTERS].lstrip("/").partition("/grad/")[0]
    if "/" in name:
        return layer_at(name.rpartition("/")[0])
    if _DOTTED.search(name):
        return layer_at(name)
    if found := _UNDERSCORED.match(name):
        return layer_at(f"{found[1]}.{found[2]}".rstrip("."))
    return None


@lru_cache(maxsize=4096)
def layer_at(path: str) -> Layer | None:
    """A block ends with the path's first number. Its part is the module that comes next."""
    path = path[:_MOST_CHARACTERS]
    if found := _NUMBERED.match(path):
        stem, number, part = found.groups("")
        block = stem + number
        holds_blocks = bool(re.search(r"\.\d+$", part))
        return Layer(block + part, block, block if holds_blocks else f"{stem}*{part}")
    outermost = _OUTERMOST.match(path)
    return Layer.plain(outermost[0]) if outermost and outermost[0] else None


def stems(name: str) -> Iterator[str]:
    """The name, and then what it may have been before passes added endings such as `:loop`."""
    for _ in range(_MOST_ENDINGS):
        yield name
        if not (ending := _ENDING.search(name, max(len(name) - _MOST_CHARACTERS, 0))):
            return
        name = name[: ending.start()]
