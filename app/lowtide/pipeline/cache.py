"""The plan cache: a graph of a known structure replays the steps that won before.

An entry is stored as a line with a checksum, and then JSON. The replayed program is confirmed like
any winner. If that fails, or its plan comes out different, the job searches after all.
"""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, JsonValue, TypeAdapter, ValidationError

from lowtide.contract.plan_cache import MOST_ENTRY_BYTES, PlanStore
from lowtide.contract.results import Alternative
from lowtide.contract.runtime import NoRuntime, runtime_version
from lowtide.contract.version import VERSION
from lowtide.graph.fingerprint import digest
from lowtide.pipeline.candidate import Candidate, Step
from lowtide.pipeline.job import Job
from lowtide.targets.base import Target

_IDLE_OPTIONS = {"cache", "dry_run", "dump"}
"""They make no difference to a search."""


class CacheMiss(Exception):
    """An entry is of no use to this job. The message is a sentence that says why."""


class Entry(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_inf_nan="strings")

    version: Literal[2] = 2
    key: str
    made_by: dict[str, str]
    steps: list[tuple[str, JsonValue]]
    reasons: dict[str, str]
    """Why each other pass has no step."""
    planned_bytes: tuple[int, int]
    """The peak and the arena that the steps led to, and must lead to again."""
    is_within_budget: bool
    alternatives: list[Alternative] = []

    def steps_for(self, target: Target[Any]) -> Iterator[Step]:
        passes = {each.name: each for round_ in target.rounds for each in round_.passes}
        for name, parameters in self.steps:
            yield Step(passes[name], _adapter(passes[name].parameters).validate_python(parameters))


def key_of(job: Job, structure: object) -> str:
    """`structure` is all that the search depends on besides the options."""
    options = job.options.model_dump(mode="json", exclude=_IDLE_OPTIONS)
    return digest([job.source.kind, structure, options])


def stored_steps(winner: Candidate[Any]) -> list[tuple[str, JsonValue]]:
    steps = (each.step for each in winner.lineage if each.step)
    return [
        (step.pass_.name, _adapter(step.pass_.parameters).dump_python(step.parameters, mode="json"))
        for step in steps
    ]


def versions() -> dict[str, str]:
    """Cost graphs and buffer lists are planned without onnxruntime too."""
    with suppress(NoRuntime):
        return {"lowtide": VERSION, "onnxruntime": runtime_version()}
    return {"lowtide": VERSION}


def fetch(plans: PlanStore, key: str) -> bytes | None:
    """A store that is down is an empty one."""
    with suppress(Exception):
        return plans.get(key)
    return None


def keep(plans: PlanStore, entry: Entry) -> None:
    body = entry.model_dump_json().encode()
    if len(stored := _checksum(body) + b"\n" + body) <= MOST_ENTRY_BYTES:
        with suppress(Exception):  # The job is done, whatever ails the store.
            plans.put(entry.key, stored)


def decode(stored: bytes, key: str) -> Entry:
    """The entry, if it is whole and was made for this key by these versions. Else CacheMiss."""
    checksum, _, body = stored.partition(b"\n")
    if checksum != _checksum(body):
        raise CacheMiss("Its checksum is wrong.")
    try:
        entry = Entry.model_validate_json(body)
    except ValidationError:
        raise CacheMiss("Its format is not this version's.") from None
    if entry.made_by != versions():
        raise CacheMiss("It was made with another version of lowtide or onnxruntime.")
    if entry.key != key:
        raise CacheMiss("It was made for another graph.")
    return entry


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _checksum(body: bytes) -> bytes:
    return hashlib.sha256(body).hexdigest().encode()
