"""`lowtide jobs`: the jobs on a server."""

import os
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from lowtide.cli import values
from lowtide.cli.exits import stoppable
from lowtide.cli.flags import Json, flag

if TYPE_CHECKING:
    from lowtide.client import Client

_LOCAL_SERVER = "http://127.0.0.1:8000"
_USUAL_LIMIT = 20

_Server = Annotated[
    str | None, flag("--server", "URL", f"By default LOWTIDE_SERVER, or else {_LOCAL_SERVER}.")
]
_Id = Annotated[str, typer.Argument(metavar="ID", help="From `lowtide jobs`.")]
_Status = Annotated[
    Literal["queued", "running", "succeeded", "failed", "canceled"] | None,
    typer.Option(help="List only the jobs that stand so."),
]
_Labels = Annotated[
    list[str] | None, flag("--label", "NAME=VALUE", "List only those so labelled. Repeatable.")
]
_Limit = Annotated[int, typer.Option(min=1, max=1_000_000, metavar="N", help="The most to list.")]

app = typer.Typer(name="jobs")


@app.callback(invoke_without_command=True)
def _jobs(
    context: typer.Context,
    status: _Status = None,
    labels: _Labels = None,
    limit: _Limit = _USUAL_LIMIT,
    server: _Server = None,
    as_json: Json = False,
) -> None:
    """List, show, cancel and download a server's jobs.

    With no command it lists them. The server's key goes in LOWTIDE_API_KEY.
    """
    if context.invoked_subcommand is None:
        list_jobs(status, labels, limit, server, as_json)
    else:  # A flag counts on either side of the command.
        context.default_map = {context.invoked_subcommand: context.params}


@app.command("list")
def list_jobs(
    status: _Status = None,
    labels: _Labels = None,
    limit: _Limit = _USUAL_LIMIT,
    server: _Server = None,
    as_json: Json = False,
) -> None:
    """List the jobs, newest first."""
    from lowtide.cli.history import JobList, print_jobs
    from lowtide.cli.terminal import print_json

    with _connected(server) as client:
        found = client.jobs(status=status, labels=values.labels(labels or []))
        listed = JobList(items=list(islice(found, limit)), more=next(found, None) is not None)
    (print_json if as_json else print_jobs)(listed)


@app.command()
def show(job_id: _Id, server: _Server = None, as_json: Json = False) -> None:
    """Show how a job stands, with its result or error."""
    from lowtide.cli.history import print_job
    from lowtide.cli.terminal import print_json

    with _connected(server) as client:
        (print_json if as_json else print_job)(client.job(job_id))


@app.command()
def cancel(job_id: _Id, server: _Server = None, as_json: Json = False) -> None:
    """Take a job out of the queue, or stop it if it is running."""
    from lowtide.cli.terminal import Terminal, print_json

    with _connected(server) as client:
        job = client.cancel(job_id)
    if as_json:
        print_json(job)
    else:
        Terminal().say(f"Job {job.id} is canceled.")


@app.command()
def download(
    job_id: _Id,
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="NAME", help="Only these files, such as report.html."),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="DIR", help="The folder. By default, ./ID."),
    ] = None,
    server: _Server = None,
    as_json: Json = False,
) -> None:
    """Save a job's artifacts."""
    from lowtide.cli.history import FileList
    from lowtide.cli.progress import showing_progress
    from lowtide.cli.terminal import Terminal, print_json

    with stoppable(), _connected(server) as client, showing_progress(quiet=as_json) as progress:
        files = client.download(job_id, output or job_id, *names or (), on_progress=progress)
    if as_json:
        print_json(FileList(files=files))
    else:
        Terminal().columns([["Wrote", str(file)] for file in files])


def _connected(server: str | None) -> "Client":
    from lowtide.client import Client

    return Client((os.environ.get("LOWTIDE_SERVER") or _LOCAL_SERVER) if server is None else server)
