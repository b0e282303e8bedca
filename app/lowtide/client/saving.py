"""Saves a job's artifacts in the caller's folder: all that were asked for, or none."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

from lowtide.client.connection import Connection
from lowtide.client.errors import failure
from lowtide.client.jobs import Job
from lowtide.client.parcels import graph_parcel
from lowtide.client.transfers import download
from lowtide.contract.errors import BadInput
from lowtide.contract.progress import OnProgress
from lowtide.contract.results import DryRun, Result
from lowtide.contract.wording import suggestion
from lowtide.files.folder import MODEL, earlier_result, publishing

_PLAIN_NAME = re.compile(r"\w[\w.-]{0,199}", re.ASCII)


def save(
    connection: Connection,
    job: Job,
    names: Sequence[str],
    folder: Path,
    on_progress: OnProgress | None,
) -> list[Path]:
    """With no `names` it saves them all, in place of an earlier job's."""
    chosen = _chosen(job, names)
    if any(name.startswith(MODEL) for name in chosen) and _is_input(folder / MODEL, job):
        raise BadInput(
            f"The artifacts would overwrite {folder / MODEL}, which is this job's input. "
            "Choose another output folder."
        )
    with publishing(folder, whole=not names and isinstance(job.result, Result | DryRun)) as staging:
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


def _is_input(model: Path, job: Job) -> bool:
    """An earlier job's model can be made again. The caller's own may be the only copy."""
    with suppress(BadInput):
        return not earlier_result(model.parent) and graph_parcel(model).id == job.graph_id
    return False
