"""The plan cache as a job's process sees it. It has no credentials, so its worker does the work."""

from base64 import b64decode, b64encode
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from lowtide.contract.plan_cache import PlanStore
from lowtide.store.errors import Unavailable
from lowtide_workers.messages import KeepPlan, Message, RecallPlan


@dataclass(frozen=True)
class RelayedPlans:
    send: Callable[[Message], None]
    read_line: Callable[[], bytes]

    def get(self, key: str) -> bytes | None:
        self.send(RecallPlan(recall=key))
        return b64decode(self.read_line()) or None

    def put(self, key: str, entry: bytes) -> None:
        self.send(KeepPlan(keep=key, entry=b64encode(entry).decode()))


def recall_plan(plans: PlanStore, request: RecallPlan) -> bytes:
    """The line that answers the request. With the database away, it is a miss."""
    with suppress(Unavailable):
        return b64encode(plans.get(request.recall) or b"")
    return b""


def keep_plan(plans: PlanStore, request: KeepPlan) -> None:
    with suppress(Unavailable):
        plans.put(request.keep, b64decode(request.entry))
