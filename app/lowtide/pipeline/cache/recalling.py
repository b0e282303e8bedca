"""Runs a job's search, or replays the one that the plan cache has for its structure.

A replay runs the same stages. The passes that lost are disabled from the start, for the reasons
that they were given then, and the others read `context.recalled` where they would have searched.
All checks run as ever. If one fails, or the plan comes out different, the job searches after all.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from lowtide.contract.plan_cache import MOST_ENTRY_BYTES, PlanStore
from lowtide.contract.results import PlannedMemory
from lowtide.graph.fingerprint import digest
from lowtide.pipeline.cache.entry import Entry, Misfit, decode, encode, versions
from lowtide.pipeline.context import Context
from lowtide.pipeline.dropping import dropping_failed_passes
from lowtide.pipeline.records import StageRecord

_Found = TypeVar("_Found")

_IDLE_OPTIONS = {"cache", "dry_run", "dump"}
"""They make no difference to a search."""

_COMPETING = ("simplify", "chunk", "release", "fuse", "order", "recompute")
"""The passes that a search may try and then give up."""

_REUSED = "Found the decisions of an earlier search on a graph of this structure."


def search_or_recall(
    context: Context,
    search: Callable[[], _Found],
    *,
    structure: Callable[[], object],
    planned: Callable[[_Found], PlannedMemory],
) -> _Found:
    """What `search` finds. `structure` gives all that it depends on besides the options."""
    if context.plans is None:
        return dropping_failed_passes(context, search)
    options = context.options.model_dump(mode="json", exclude=_IDLE_OPTIONS)
    key = digest([context.source.kind, structure(), options])
    if (stored := _get(context.plans, key)) is not None:
        before, started = context.snapshot(), time.monotonic()
        try:
            return _replay(context, stored, key, search, planned)
        except Exception as error:  # An entry is outside input, and may trip any stage.
            vars(context).update(vars(before))
            summary = f"Set aside the cached plan. {_sentence(error)}"
            context.stages.append(StageRecord("recall", summary, time.monotonic() - started))
    found = dropping_failed_passes(context, search)
    context.entry = Entry(
        key=key,
        made_by=versions(),
        decisions=context.decisions,
        findings=context.findings,
        losers=context.passes.reasons(_COMPETING),
        planned=planned(found),
    )
    return found


def keep_search(context: Context) -> None:
    """For the very end of a job, so that one that fails or is stopped leaves no entry."""
    could_do_better = context.disturbed or context.is_interrupted
    if context.plans is None or context.entry is None or could_do_better:
        return
    if len(stored := encode(context.entry)) <= MOST_ENTRY_BYTES:
        with suppress(Exception):  # The job is done, whatever ails the store.
            context.plans.put(context.entry.key, stored)


def _get(plans: PlanStore, key: str) -> bytes | None:
    with suppress(Exception):
        return plans.get(key)
    return None


def _replay(
    context: Context,
    stored: bytes,
    key: str,
    search: Callable[[], _Found],
    planned: Callable[[_Found], PlannedMemory],
) -> _Found:
    with context.stage("recall") as stage:
        entry = decode(stored, key)
        stage.summary = _REUSED
    context.recalled = entry.decisions
    for name, reason in entry.losers.items():
        context.passes.disable(name, reason)
    found = search()
    if context.passes.reasons(_COMPETING).keys() != entry.losers.keys():
        raise Misfit("One of its passes does not hold for this graph.")
    if planned(found) != entry.planned:
        raise Misfit("It leads to another plan than it did.")
    context.findings = entry.findings
    return found


def _sentence(error: Exception) -> str:
    return (
        str(error) if isinstance(error, Misfit) else f"It failed: {error}"[:300].rstrip(".") + "."
    )
