"""A server's jobs, as a terminal shows them."""

from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel

from lowtide.cli.inspection import print_inspection
from lowtide.cli.summary import print_dry_run, print_result, print_run
from lowtide.cli.terminal import Terminal
from lowtide.client import Job
from lowtide.contract.options import Options
from lowtide.contract.results import DryRun, Inspection, Result
from lowtide.contract.running import RunResult


class JobList(BaseModel):
    items: list[Job]
    more: bool


class FileList(BaseModel):
    files: list[Path]


def print_jobs(jobs: JobList) -> None:
    if not jobs.items:
        Terminal().say("There are no such jobs. Submit one: lowtide optimize FILE --server URL")
        return
    rows = [(j.id, j.type, j.status, _minute(j.created_at), j.graph_name) for j in jobs.items]
    Terminal().columns([("id", "type", "status", "created (UTC)", "graph"), *rows])
    if jobs.more:
        Terminal(stderr=True).say("There are older ones. To see them, raise --limit.", "dim")


def print_job(job: Job) -> None:
    terminal = Terminal()
    terminal.columns(list(_env(job)))
    if job.result is not None:
        terminal.line()
    match job.result, job.options:
        case Result() as result, Options() as options:
            print_result(result, options)
        case DryRun() as dry_run, _:
            print_dry_run(dry_run)
        case Inspection() as inspection, _:
            print_inspection(inspection)
        case RunResult() as run, _:
            print_run(run)


def _env(job: Job) -> Iterator[tuple[str, str]]:
    yield "id", job.id
    yield "type", job.type
    yield "status", job.status + (", with an earlier job's result" if job.cached else "")
    yield "graph", job.graph_name
    yield "options", job.options.model_dump_json(exclude_defaults=True)
    if job.labels:
        yield "labels", ", ".join(f"{name}={value}" for name, value in job.labels.items())
    yield "created", f"{_minute(job.created_at)} UTC"
    if job.started_at and job.finished_at:
        yield "took", f"{(job.finished_at - job.started_at).total_seconds():,.1f} s"
    if job.progress:
        yield "stage", f"{job.progress.stage}  {job.progress.message}"
    if job.error:
        yield "error", f"{job.error.title}: {job.error.detail}"
    if job.artifacts:
        yield "artifacts", ", ".join(job.artifacts)


def _minute(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M}"
