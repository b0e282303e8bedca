"""What the service takes and gives on the wire: uploads and jobs."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    model_validator,
)

from lowtide.contract.errors import Problem
from lowtide.contract.labels import MOST_LABELS, Labels, parse_label
from lowtide.contract.options import Options
from lowtide.contract.progress import Progress
from lowtide.contract.record import Record
from lowtide.contract.results import DryRun, Inspection, Result
from lowtide.contract.running import Device, RunOptions, RunResult
from lowtide.contract.sessions import EvaluateOptions, Evaluation
from lowtide.contract.webhooks import Delivery

JobType = Literal["optimize", "inspect", "run", "evaluate"]
JobOptions = Options | RunOptions | EvaluateOptions
# Results are stored without their type, so each needs a required field that no other has.
JobResult = Result | DryRun | Inspection | RunResult | Evaluation
JobStatus = Literal["queued", "running", "succeeded", "failed", "canceled"]

LIVE_STATUSES: tuple[JobStatus, ...] = ("queued", "running")

JOB_OPTIONS: dict[JobType, type[JobOptions]] = {
    "optimize": Options,
    "inspect": Options,
    "run": RunOptions,
    "evaluate": EvaluateOptions,
}
_EXAMPLE_HASH = "9f2c4e71b05a" * 5 + "d3e8"
_EXAMPLE_TENSORS = "41d7be093c6f" * 5 + "7a25"
_EXAMPLE_JOB = "5b1f0c9e7a6d4e32a8c4d07f3e91b2a6"


def _options_of_type(given: object, info: ValidationInfo) -> JobOptions:
    if "type" not in info.data:  # That fault has its own error, and leaves nothing to judge by.
        return Options()
    return JOB_OPTIONS[info.data["type"]].model_validate(given)


def _known_options(given: object, info: ValidationInfo) -> JobOptions:
    """A later server lists options that this release has never heard of."""
    if isinstance(given, dict) and "type" in info.data:
        known = JOB_OPTIONS[info.data["type"]].model_fields
        given = {name: value for name, value in given.items() if name in known}
    return _options_of_type(given, info)


# For a model whose field `type` comes first.
OptionsOfType = Annotated[JobOptions, BeforeValidator(_options_of_type)]


class Upload(Record):
    """A stored graph or set of tensors."""

    id: str = Field(description="The SHA-256 of the file.", examples=[_EXAMPLE_HASH])
    name: str = Field(description="The name it was last sent under.", examples=["model.onnx"])
    size_bytes: int
    created_at: datetime
    kept: bool = Field(
        default=True, description="It outlasts its jobs. Otherwise it goes with the last of them."
    )


class ListedUpload(Upload):
    jobs: int = Field(description="How many jobs name it.")
    held: bool = Field(description="A form or a submit is about to use it.")


class UploadPage(Record):
    items: list[ListedUpload] = Field(description="In the order of their ids.")
    next_cursor: str | None = Field(description="Pass as `cursor` for more. Null on the last page.")


class Envelope(BaseModel):
    """What a submit carries besides its work. None of it bears on the result or on the cache."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    labels: Labels = Field(
        default={}, description="Names and values of your own, to list jobs by.", examples=[{}]
    )
    webhook: str | None = Field(
        default=None,
        max_length=2048,
        description="A URL that gets a signed POST once the job has ended.",
    )


class JobRequest(Envelope):
    """Work to do on a graph that is already uploaded, or on the model that a job made."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {"type": "optimize", "graph_id": _EXAMPLE_HASH, "options": {"budget": "50%"}},
                {"type": "run", "graph_id": _EXAMPLE_HASH, "inputs_id": _EXAMPLE_TENSORS},
                {
                    "type": "run",
                    "source_job_id": _EXAMPLE_JOB,
                    "inputs_id": _EXAMPLE_TENSORS,
                    "options": {"loop_size": 100, "feed_back": {"w.next": "w"}},
                },
            ]
        },
    )

    type: JobType = "optimize"
    graph_id: str | None = Field(default=None, description="From POST /v1/graphs.")
    source_job_id: str | None = Field(
        default=None,
        description="For `run`, in place of `graph_id`: an optimize job, whose plan is followed.",
    )
    inputs_id: str | None = Field(
        default=None, description="Sample inputs, or those to run on, from POST /v1/tensors."
    )
    options: OptionsOfType = Field(
        default={}, validate_default=True, description="`RunOptions` for `run`, else `Options`."
    )

    @model_validator(mode="after")
    def _names_a_graph(self) -> Self:
        if self.source_job_id is not None and self.type != "run":
            raise ValueError("Only a run job takes source_job_id. Give graph_id in its place")
        if self.graph_id is None and self.source_job_id is None:
            raise ValueError("The job has no graph_id. Send the graph to POST /v1/graphs for one")
        return self

    def work(self) -> dict[str, Any]:
        """The request without its envelope, as JSON."""
        return self.model_dump(mode="json", exclude=set(Envelope.model_fields))

    @property
    def device(self) -> Device:
        """The kind of worker that the job waits for."""
        return self.options.device if isinstance(self.options, RunOptions) else "cpu"


class Job(Record):
    id: str = Field(examples=[_EXAMPLE_JOB])
    type: JobType
    status: JobStatus
    cached: bool = Field(description="The result is an earlier job's, and nothing was run.")
    graph_id: str = Field(examples=[_EXAMPLE_HASH])
    graph_name: str = Field(examples=["model.onnx"])
    source_job_id: str | None = Field(default=None, description="The job whose model is run.")
    inputs_id: str | None
    options: Annotated[JobOptions, BeforeValidator(_known_options)]
    labels: dict[str, str] = Field(default={}, examples=[{"team": "vision"}])
    webhook: str | None = None
    delivery: Delivery | None = Field(
        default=None, description="How the webhook stands, from just after the job's end."
    )
    attempts: int = Field(description="How many times a worker has taken the job.")
    progress: Progress | None = Field(description="The latest step of a running job.")
    result: JobResult | None = Field(description="Set once the job has succeeded.")
    error: Problem | None = Field(description="Set if the job has failed.")
    artifacts: dict[str, str] = Field(
        description="Where to download each file, by name. Each URL takes the API key, if any."
    )
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None

    @property
    def finished(self) -> bool:
        return self.status not in LIVE_STATUSES


def _in_utc(time: datetime) -> datetime:
    try:
        return time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC)
    except OverflowError:
        raise ValueError("The time lies outside the years 1 to 9999") from None


def _label(text: str) -> str:
    parse_label(text)
    return text


_Time = Annotated[datetime, AfterValidator(_in_utc)]


class JobQuery(BaseModel):
    """Which page of the history to list. A job must pass every filter that is given."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    limit: int = Field(default=50, ge=1, le=1000)
    cursor: str | None = Field(default=None, description="The last page's `next_cursor`.")
    status: JobStatus | None = None
    type: JobType | None = None
    graph_id: str | None = Field(default=None, pattern="^[0-9a-f]{1,64}$")
    label: list[Annotated[str, AfterValidator(_label)]] = Field(
        default=[], max_length=MOST_LABELS, description="As `name=value`. It may be repeated."
    )
    created_after: _Time | None = Field(default=None, description="In UTC if it names no zone.")
    created_before: _Time | None = None


class JobPage(Record):
    items: list[Job] = Field(description="Newest first.")
    next_cursor: str | None = Field(description="Pass as `cursor` for more. Null on the last page.")
