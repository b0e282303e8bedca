"""What a worker and a job's process say to each other, as lines of JSON."""

from pathlib import Path

from pydantic import TypeAdapter

from lowtide.contract.errors import Problem
from lowtide.contract.jobs import JobResult, JobType, OptionsOfType
from lowtide.contract.progress import Progress
from lowtide.contract.results import Record


class Task(Record):
    """The one line that the worker sends. Every path is inside the job's folder."""

    type: JobType
    graph: Path
    inputs: Path | None
    output: Path
    options: OptionsOfType
    in_session: bool = False
    """Then `graph` is a folder with the session and the call."""


class Warm(Record):
    """The engine is loaded, and the process is waiting for its task."""

    engine_version: str


Outcome = JobResult | Problem
Message = Warm | Progress | Outcome

# Each kind of message has required fields that no other has.
MESSAGE: TypeAdapter[Message] = TypeAdapter(Message)
