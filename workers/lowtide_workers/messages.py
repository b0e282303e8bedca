"""What a worker and a job's process say to each other, as lines of JSON."""

from base64 import b64decode, b64encode
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field, TypeAdapter

from lowtide.contract.errors import Problem
from lowtide.contract.jobs import JobResult, JobType, OptionsOfType
from lowtide.contract.plan_cache import PlanStore
from lowtide.contract.progress import Progress
from lowtide.contract.record import Record
from lowtide.store.errors import Unavailable

PlanKey = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class Task(Record):
    """The first line that the worker sends. Every path is inside the job's folder."""

    type: JobType
    graph: Path
    inputs: Path | None
    output: Path
    options: OptionsOfType
    in_session: bool = False
    """Then `graph` is a folder with the session and the call."""


class Warm(Record):
    """The engine is loaded, and the process is waiting for its task."""

    pid: int


class Ended(Record):
    """The process is gone. Its supervisor says this, with a negative status for a signal."""

    exit_status: int | None


class RecallPlan(Record):
    """The worker answers with a line: the entry for this key in base64, or nothing."""

    recall: PlanKey


class KeepPlan(Record):
    keep: PlanKey
    entry: str


Outcome = JobResult | Problem
Message = Warm | Ended | Progress | RecallPlan | KeepPlan | Outcome

# Each kind of message has required fields that no other has.
MESSAGE: TypeAdapter[Message] = TypeAdapter(Message)


@dataclass(frozen=True)
class RelayedPlans:
    """The plan cache as a job sees it. The job has no credentials, so its worker does the work."""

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
