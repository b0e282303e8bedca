"""What the service takes and gives on the wire: uploads and jobs."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from lowtide.contract.errors import Problem
from lowtide.contract.options import Options
from lowtide.contract.progress import Progress
from lowtide.contract.results import Inspection, Record, Result

JobType = Literal["optimize", "inspect"]
JobStatus = Literal["queued", "running", "succeeded", "failed", "canceled"]

LIVE_STATUSES: tuple[JobStatus, ...] = ("queued", "running")

_EXAMPLE_HASH = "9f2c4e71b05a" * 5 + "d3e8"


class Upload(Record):
    """A stored graph or set of tensors."""

    id: str = Field(description="The SHA-256 of the file.", examples=[_EXAMPLE_HASH])
    name: str = Field(description="The name it was last sent under.", examples=["model.onnx"])
    size_bytes: int
    created_at: datetime


class JobRequest(BaseModel):
    """Work to do on a graph that is already uploaded."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        json_schema_extra={
            "examples": [
                {"type": "optimize", "graph_id": _EXAMPLE_HASH, "options": {"budget": "50%"}}
            ]
        },
    )

    type: JobType = "optimize"
    graph_id: str = Field(description="From POST /v1/graphs.")
    inputs_id: str | None = Field(default=None, description="Sample inputs, from POST /v1/tensors.")
    options: Options = Field(default_factory=Options)


class Job(Record):
    id: str = Field(examples=["5b1f0c9e7a6d4e32a8c4d07f3e91b2a6"])
    type: JobType
    status: JobStatus
    cached: bool = Field(description="The result is an earlier job's, and nothing was run.")
    graph_id: str = Field(examples=[_EXAMPLE_HASH])
    graph_name: str = Field(examples=["model.onnx"])
    inputs_id: str | None
    options: Options
    attempts: int = Field(description="How many times a worker has taken the job.")
    progress: Progress | None = Field(description="The latest step of a running job.")
    result: Result | Inspection | None = Field(description="Set once the job has succeeded.")
    error: Problem | None = Field(description="Set if the job has failed.")
    artifacts: dict[str, str] = Field(description="Where to download each file, by name.")
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None

    @property
    def finished(self) -> bool:
        return self.status not in LIVE_STATUSES


class JobPage(Record):
    items: list[Job] = Field(description="Newest first.")
    next_cursor: str | None = Field(description="Pass as `cursor` for more. Null on the last page.")
