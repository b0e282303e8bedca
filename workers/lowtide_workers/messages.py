"""What a worker and a job's process say to each other, as lines of JSON."""

from pathlib import Path
from typing import Annotated

from pydantic import Field, TypeAdapter

from lowtide.contract.errors import Problem
from lowtide.contract.jobs import JobResult, JobType, OptionsOfType
from lowtide.contract.progress import Progress
from lowtide.contract.record import Record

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
    """The process is gone. Its keeper says this, with a negative status for a signal."""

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
