"""`lowtide.optimize`, `inspect` and `run` on a server, and the jobs that they leave there."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, nullcontext
from datetime import datetime
from http import HTTPStatus
from math import inf
from pathlib import Path
from time import monotonic
from typing import Any, Literal, Self, overload

from lowtide.client.connection import Connection
from lowtide.client.errors import ServiceError
from lowtide.client.events import Follower
from lowtide.client.jobs import Job, JobPage, route_of, succeeded
from lowtide.client.submission import Submission, complete, submit
from lowtide.client.transfers import download, expected_names, save, stage
from lowtide.contract.jobs import JobStatus, JobType
from lowtide.contract.options import parse_options
from lowtide.contract.progress import OnProgress
from lowtide.contract.results import DryRun, Inspection, Result
from lowtide.contract.running import OUTPUTS, RunResult
from lowtide.files.arguments import AnyPath, Inputs, as_file, as_path
from lowtide.files.folder import folder_for
from lowtide.files.outputs import replacing_npz


class Client:
    """A connection to the server at `url`. Threads may share it.

    `api_key`, or else the variable LOWTIDE_API_KEY, is sent as a bearer token. A bad graph, sample
    or option raises `lowtide.BadInput`, and any other failure `ServiceError`.
    """

    def __init__(self, url: str, *, api_key: str | None = None) -> None:
        self._connection = Connection(url, api_key)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    @overload
    def optimize(  # type: ignore[overload-overlap]
        self,
        graph: AnyPath,
        output: AnyPath | None = None,
        *,
        dry_run: Literal[True],
        inputs: Inputs | None = None,
        on_progress: OnProgress | None = None,
        **options: object,
    ) -> Job[DryRun]: ...

    @overload
    def optimize(
        self,
        graph: AnyPath,
        output: AnyPath | None = None,
        *,
        inputs: Inputs | None = None,
        on_progress: OnProgress | None = None,
        **options: object,
    ) -> Job[Result]: ...

    def optimize(
        self,
        graph: AnyPath,
        output: AnyPath | None = None,
        *,
        inputs: Inputs | None = None,
        on_progress: OnProgress | None = None,
        **options: object,
    ) -> Job[Any]:
        """As `lowtide.optimize`. Without `output`, the artifacts stay on the server."""
        source = as_path("graph", graph)
        with as_file(inputs) as sample, ExitStack() as resources:
            staging = None
            if output is not None:
                parsed = parse_options(options)
                if folder := folder_for(as_path("output", output), parsed, (source, sample)):
                    names = expected_names(source, parsed)
                    staging = resources.enter_context(folder.publishing(names))
            job = complete(
                self._connection, Submission("optimize", source, sample, options), on_progress
            )
            if staging:
                stage(self._connection, job, job.artifacts, staging, on_progress)
        return job

    def inspect(
        self,
        graph: AnyPath,
        *,
        inputs: Inputs | None = None,
        on_progress: OnProgress | None = None,
        **options: object,
    ) -> Job[Inspection]:
        """As `lowtide.inspect`."""
        with as_file(inputs) as sample:
            submission = Submission("inspect", as_path("graph", graph), sample, options)
            job: Job[Any] = complete(self._connection, submission, on_progress)
        return job

    def run(
        self,
        graph: AnyPath | Job,
        inputs: Inputs | None = None,
        output: AnyPath | None = None,
        *,
        on_progress: OnProgress | None = None,
        **options: object,
    ) -> Job[RunResult]:
        """As `lowtide.run`, with the outputs saved to the .npz `output`.

        `graph` may also be an optimize job, whose model is then run where it lies.
        """
        file = None if output is None else as_path("output", output)
        source = _source(graph)
        model = source if isinstance(source, Path) else None
        with (
            as_file(inputs) as feeds,
            replacing_npz(file, model=model, inputs=feeds) if file else nullcontext() as staged,
        ):
            submission = Submission("run", source, feeds, options)
            job: Job[Any] = complete(self._connection, submission, on_progress)
            if staged:
                download(self._connection, job, OUTPUTS, staged, on_progress)
        return job

    def submit(
        self,
        graph: AnyPath | Job,
        *,
        type: Literal["optimize", "inspect", "run"] = "optimize",
        inputs: Inputs | None = None,
        labels: Mapping[str, str] | None = None,
        webhook: str | None = None,
        on_progress: OnProgress | None = None,
        **options: object,
    ) -> Job:
        """Upload what the server lacks and queue a job, without waiting for it."""
        envelope = {"labels": dict(labels or {}), "webhook": webhook}
        with as_file(inputs) as sample:
            submission = Submission(type, _source(graph), sample, options, envelope)
            return submit(self._connection, submission, on_progress)

    def wait(
        self, job: Job | str, *, timeout: float | None = None, on_progress: OnProgress | None = None
    ) -> Job:
        """The job once it has succeeded. Raises its error if it fails or is canceled.

        After `timeout` seconds it raises `TimeoutError`, and the job goes on.
        """
        deadline = inf if timeout is None else monotonic() + timeout
        return succeeded(Follower(self._connection, on_progress, deadline).final(job))

    def job(self, job: Job | str) -> Job:
        """How a job stands now, whatever its status."""
        return self._connection.ask(Job, "GET", route_of(job))

    def jobs(
        self,
        *,
        status: JobStatus | None = None,
        type: JobType | None = None,
        graph_id: str | None = None,
        labels: Mapping[str, str] | None = None,
        created_after: datetime | None = None,
        created_before: datetime | None = None,
    ) -> Iterator[Job]:
        """Those that pass every filter, newest first. Pages are fetched as they are needed."""
        query = {
            "status": status,
            "type": type,
            "graph_id": graph_id,
            "label": [f"{name}={value}" for name, value in (labels or {}).items()],
            "created_after": created_after,
            "created_before": created_before,
        }
        while True:
            given = {name: value for name, value in query.items() if value is not None}
            page = self._connection.ask(JobPage, "GET", "/v1/jobs", params=given)
            yield from page.items
            if page.next_cursor is None:
                return
            query["cursor"] = page.next_cursor

    def cancel(self, job: Job | str) -> Job:
        """Take a job out of the queue, or stop it if it is running."""
        return self._connection.ask(Job, "POST", f"{route_of(job)}/cancel")

    def delete(self, job: Job | str) -> None:
        """Remove a job that has ended, with the artifacts and uploads that no other job needs.

        One that is already gone is no error.
        """
        try:
            self._connection.exchange(lambda _: None, "DELETE", route_of(job))
        except ServiceError as error:
            if error.problem().status != HTTPStatus.NOT_FOUND:
                raise

    def download(
        self, job: Job | str, output: AnyPath, *names: str, on_progress: OnProgress | None = None
    ) -> list[Path]:
        """Save a job's artifacts, or those named, in the folder `output`: all of them or none."""
        folder = as_path("output", output)
        return save(self._connection, succeeded(self.job(job)), names, folder, on_progress)


def _source(graph: AnyPath | Job) -> Path | Job:
    return graph if isinstance(graph, Job) else as_path("graph", graph)
