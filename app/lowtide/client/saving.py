"""Saves a job's artifacts in the caller's folder: all that were asked for, or none."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

from lowtide.client.connection import Connection
from lowtide.client.errors import failure
from lowtide.client.jobs import Job
from lowtide.client.transfers import download
from lowtide.contract.errors import BadInput
from lowtide.contract.options import Options
from lowtide.contract.progress import OnProgress
from lowtide.contract.results import DryRun, Result
from lowtide.contract.wording import suggestion
from lowtide.files.external_data import data_paths
from lowtide.files.folder import OutputFolder, artifact_names

_PLAIN_NAME = re.compile(r"\w[\w.-]{0,199}", re.ASCII)
_ARCHIVE_HEADS = (b"PK", b"\x1f\x8b")
_MODEL_HEAD = b"\x08"


def expected_names(graph: Path, options: Options) -> list[str]:
    """Only the server reads the graph, so any archive is taken for a model with external data."""
    head = b""
    with suppress(OSError):  # The upload will say what is wrong.
        if graph.is_file():
            with graph.open("rb") as file:
                head = file.read(2)
    if head in _ARCHIVE_HEADS:
        return artifact_names(options, is_model=True, external_data=True)
    is_model = head.startswith(_MODEL_HEAD)
    return artifact_names(options, is_model=is_model, external_data=bool(data_paths(graph)))


def save(
    connection: Connection,
    job: Job,
    names: Sequence[str],
    folder: Path,
    on_progress: OnProgress | None,
) -> list[Path]:
    """With no `names` it saves them all, in place of an earlier job's."""
    chosen = _chosen(job, names)
    is_whole = not names and isinstance(job.result, Result | DryRun)
    with OutputFolder(folder, "whole" if is_whole else "part").publishing(chosen) as staging:
        stage(connection, job, chosen, staging, on_progress)
    return [folder / name for name in chosen]


def stage(
    connection: Connection,
    job: Job,
    names: Iterable[str],
    staging: Path,
    on_progress: OnProgress | None,
) -> None:
    for name in names:
        if not _PLAIN_NAME.fullmatch(name):
            raise failure(
                HTTPStatus.BAD_GATEWAY,
                f"The server lists the artifact {name[:80]!r}, which is no plain file name. "
                "Check that the address is a lowtide server's.",
            )
        download(connection, job, name, staging / name, on_progress)


def _chosen(job: Job, names: Sequence[str]) -> list[str]:
    if not job.artifacts:
        raise BadInput(f"Job {job.id} made no files. Its findings are in its result.")
    for name in names:
        if name not in job.artifacts:
            hint = suggestion(name, job.artifacts)
            raise BadInput(f"Job {job.id} has no artifact {name!r}. {hint}")
    return list(dict.fromkeys(names or job.artifacts))
