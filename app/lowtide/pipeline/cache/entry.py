"""An entry of the plan cache, and its stored form: a line with a checksum, then JSON."""

import hashlib
from functools import cache
from importlib import metadata
from typing import Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from lowtide.contract.results import PlannedMemory
from lowtide.contract.version import VERSION
from lowtide.passes.decisions import Decisions
from lowtide.pipeline.records import Findings


class Misfit(Exception):
    """An entry is of no use to this job. The message is a sentence that says why."""


class Entry(BaseModel):
    """`planned` is what `decisions` led to, and must lead to again."""

    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_inf_nan="strings")

    version: Literal[1] = 1
    key: str
    made_by: dict[str, str]
    decisions: Decisions
    findings: Findings
    losers: dict[str, str]
    """The passes that the search gave up, each with its reason."""
    planned: PlannedMemory


@cache
def versions() -> dict[str, str]:
    return {"lowtide": VERSION, "onnxruntime": metadata.version("onnxruntime")}


def encode(entry: Entry) -> bytes:
    body = entry.model_dump_json().encode()
    return _checksum(body) + b"\n" + body


def decode(stored: bytes, key: str) -> Entry:
    """The entry, if it is whole and was made for this key by these versions. Else Misfit."""
    checksum, _, body = stored.partition(b"\n")
    if checksum != _checksum(body):
        raise Misfit("Its checksum is wrong.")
    try:
        entry = Entry.model_validate_json(body)
    except ValidationError:
        raise Misfit("Its format is not this version's.") from None
    if entry.made_by != versions():
        raise Misfit("It was made with another version of lowtide or onnxruntime.")
    if entry.key != key:
        raise Misfit("It was made for another graph.")
    return entry


def _checksum(body: bytes) -> bytes:
    return hashlib.sha256(body).hexdigest().encode()
