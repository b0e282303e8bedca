"""From a caller's files and options to a job, and on to its end."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from http import HTTPStatus
from math import inf
from pathlib import Path
from uuid import uuid4

from lowtide.client.connection import Connection
from lowtide.client.errors import ServiceError
from lowtide.client.following import Follower
from lowtide.client.jobs import Job, route_of, succeeded
from lowtide.client.parcels import Parcel, file_parcel, folder_parcel, graph_parcel
from lowtide.client.transfers import upload
from lowtide.contract.errors import BadInput, LowtideError
from lowtide.contract.jobs import JOB_OPTIONS, Envelope, JobType
from lowtide.contract.options import checked
from lowtide.contract.progress import OnProgress, Progress

_CANCEL_SECONDS = 5.0
_UPLOAD_ROUTES = {"graph_id": "/v1/graphs", "inputs_id": "/v1/tensors"}


@dataclass(frozen=True)
class Order:
    type: JobType
    graph: Path | Job
    inputs: Path | None
    options: Mapping[str, object]
    envelope: Mapping[str, object] = field(default_factory=dict)


def submit(connection: Connection, order: Order, on_progress: OnProgress | None) -> Job:
    """All that can be checked here is checked before anything is sent."""
    request, parcels = _request(order), _parcels(order)
    headers = {"Idempotency-Key": uuid4().hex}

    def send() -> Job:
        ids = {
            name: upload(connection, _UPLOAD_ROUTES[name], parcel, on_progress)
            for name, parcel in parcels.items()
        }
        return connection.ask(
            Job, "POST", "/v1/jobs", json=request | ids, headers=headers, on_progress=on_progress
        )

    try:
        return send()
    except ServiceError as error:
        if error.problem().status != HTTPStatus.NOT_FOUND:
            raise
    return send()  # An old upload may have expired just after it was looked up.


def _request(order: Order) -> dict[str, object]:
    if order.type not in ("optimize", "inspect", "run"):
        raise BadInput(f"There is no job of type {order.type!r}. Choose optimize, inspect or run.")
    options = checked(JOB_OPTIONS[order.type], order.options)
    source = {"source_job_id": order.graph.id} if isinstance(order.graph, Job) else {}
    return {
        "type": order.type,
        "options": options.model_dump(mode="json", exclude_unset=True),
        **checked(Envelope, order.envelope).model_dump(exclude_defaults=True),
        **source,
    }


def _parcels(order: Order) -> dict[str, Parcel]:
    """By the field of the request that takes each one's id."""
    parcels = {}
    if isinstance(order.graph, Path):
        is_folder = order.type == "run" and order.graph.is_dir()
        parcels["graph_id"] = (folder_parcel if is_folder else graph_parcel)(order.graph)
    if order.inputs is not None:
        parcels["inputs_id"] = file_parcel(order.inputs)
    return parcels


def complete(connection: Connection, order: Order, on_progress: OnProgress | None) -> Job:
    """The job once it has succeeded. Ctrl-C stops the work, as it would in this process."""
    job = submit(connection, order, on_progress)
    try:
        if on_progress:
            state = "has an earlier job's result" if job.cached else f"is {job.status}"
            on_progress(Progress(stage="submit", message=f"Job {job.id} {state}."))
        job = Follower(connection, on_progress, deadline=inf).final(job)
    except ServiceError as error:
        error.add_note(f"To see what became of the job: lowtide jobs show {job.id}")
        raise
    except BaseException as interruption:
        interruption.add_note(_abandon(connection, job))
        raise
    return succeeded(job)


def _abandon(connection: Connection, job: Job) -> str:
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
