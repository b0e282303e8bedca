"""Trying something within a job, without committing the job's records to it."""

from collections.abc import Iterator
from contextlib import contextmanager

from lowtide.pipeline.clock import SearchClock
from lowtide.pipeline.context import Context


@contextmanager
def branched(context: Context, share: float) -> Iterator[Context]:
    """A context with records of its own, and a share of the search time that is left."""
    left_seconds = context.clock.remaining_seconds
    branch = context.snapshot()
    branch.clock = SearchClock(share * left_seconds, context.clock.stop)
    yield branch
    spent_seconds = branch.clock.limit_seconds - branch.clock.remaining_seconds
    context.clock = SearchClock(left_seconds - spent_seconds, context.clock.stop)
