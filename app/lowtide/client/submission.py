"""Submits a caller's files and options as a job, and waits for its end."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from http import HTTPStatus
from math import inf
from pathlib import Path
from uuid import uuid4

from lowtide.client.connection import Connection
from lowtide.client.errors import ServiceError
from lowtide.client.events import Follower
from lowtide.client.jobs import Job, route_of, succeeded
from lowtide.client.transfers import uploaded
from lowtide.client.upload_archive import Payload, file_payload, folder_payload, graph_payload
from lowtide.contract.errors import BadInput, LowtideError
from lowtide.contract.jobs import JOB_OPTIONS, Envelope, JobType
from lowtide.contract.options import checked
from lowtide.contract.progress import OnProgress, Progress

_CANCEL_SECONDS = 5.0
_UPLOAD_ROUTES = {"graph_id": "/v1/graphs", "inputs_id": "/v1/tensors"}


@dataclass(frozen=True)
class Submission:
    type: JobType
    graph: Path | Job
    inputs: Path | None
    options: Mapping[str, object]
    envelope: Mapping[str, object] = field(default_factory=dict)


def submit(connection: Connection, submission: Submission, on_progress: OnProgress | None) -> Job:
    """All that can be checked here is checked before anything is sent."""
    request, payloads = _request(submission), _payloads(submission)
    headers = {"Idempotency-Key": uuid4().hex}

    def send() -> Job:
        with ExitStack() as holds:
            for name, payload in payloads.items():
                upload = uploaded(connection, _UPLOAD_ROUTES[name], payload, on_progress)
                request[name] = holds.enter_context(upload)
            return connection.ask(
                Job, "POST", "/v1/jobs", json=request, headers=headers, on_progress=on_progress
            )

    try:
        return send()
    except ServiceError as error:
        if error.problem().status != HTTPStatus.NOT_FOUND:
            raise
    return send()  # An upload was deleted by hand, or its hold ran out while another was sent.


def _request(submission: Submission) -> dict[str, object]:
    if submission.type not in ("optimize", "inspect", "run"):
        raise BadInput(
            f"There is no job of type {submission.type!r}. Choose optimize, inspect or run."
        )
    options = checked(JOB_OPTIONS[submission.type], submission.options)
    source = {"source_job_id": submission.graph.id} if isinstance(submission.graph, Job) else {}
    return {
        "type": submission.type,
        "options": options.model_dump(mode="json", exclude_unset=True),
        **checked(Envelope, submission.envelope).model_dump(exclude_defaults=True),
        **source,
    }


def _payloads(submission: Submission) -> dict[str, Payload]:
    """What to upload, by the field of the request that takes each one's id."""
    payloads = {}
    if isinstance(submission.graph, Path):
        is_folder = submission.type == "run" and submission.graph.is_dir()
        payloads["graph_id"] = (folder_payload if is_folder else graph_payload)(submission.graph)
    if submission.inputs is not None:
        payloads["inputs_id"] = file_payload(submission.inputs)
    return payloads


def complete(connection: Connection, submission: Submission, on_progress: OnProgress | None) -> Job:
    """The job once it has succeeded. Ctrl-C stops the work, as it would in this process."""
    job = submit(connection, submission, on_progress)
    try:
        if on_progress:
            state = "has an earlier job's result" if job.cached else f"is {job.status}"
            on_progress(Progress(stage="submit", message=f"Job {job.id} {state}."))
        job = Follower(connection, on_progress, deadline=inf).final(job)
    except ServiceError as error:
        error.add_note(f"To see what became of the job: lowtide jobs show {job.id}")
        raise
    except BaseException as interruption:
        interruption.add_note(_cancel(connection, job))
        raise
    return succeeded(job)


def _cancel(connection: Connection, job: Job) -> str:
    try:
        connection.ask(
            Job,
            "POST",
            f"{route_of(job)}/cancel",
            patience_seconds=_CANCEL_SECONDS,
            timeout=_CANCEL_SECONDS,
        )
    except LowtideError as error:
        return f"Job {job.id} could not be canceled. {error}"
    return f"Canceled job {job.id} on the server."
