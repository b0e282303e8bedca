"""Uploads files and downloads artifacts, a block at a time."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from time import monotonic
from urllib.parse import quote
from uuid import uuid4

import httpx

from lowtide.client.connection import Connection
from lowtide.client.errors import ServiceError, failure
from lowtide.client.jobs import Job, route_of
from lowtide.client.upload_archive import Payload
from lowtide.contract.errors import BadInput, LowtideError
from lowtide.contract.jobs import Upload
from lowtide.contract.options import Options
from lowtide.contract.progress import OnProgress, Progress
from lowtide.contract.quantities import format_bytes
from lowtide.contract.results import DryRun, Result
from lowtide.contract.wording import suggestion
from lowtide.files.external_data import data_paths
from lowtide.files.folder import OutputFolder, artifact_names

_REPORT_SECONDS = 1.0
_RELEASE_SECONDS = 3.0

_PLAIN_NAME = re.compile(r"\w[\w.-]{0,199}", re.ASCII)
_ARCHIVE_HEADS = (b"PK", b"\x1f\x8b")
_MODEL_HEAD = b"\x08"


@contextmanager
def uploaded(
    connection: Connection, route: str, payload: Payload, on_progress: OnProgress | None
) -> Iterator[str]:
    """The payload's id. The server holds it during the block, and then as long as its jobs."""
    name = uuid4().hex
    hold = f"{route}/{payload.id}/holds/{name}"
    try:
        connection.ask(Upload, "PUT", hold, on_progress=on_progress)
    except ServiceError as error:
        if error.problem().type != "urn:lowtide:not-found":
            raise
        _send(connection, f"{route}?hold={name}", payload, on_progress)
    try:
        yield payload.id
    finally:
        with suppress(LowtideError):  # A hold also runs out by itself.
            connection.exchange(
                lambda _: None,
                "DELETE",
                hold,
                patience_seconds=_RELEASE_SECONDS,
                timeout=_RELEASE_SECONDS,
            )


def _send(
    connection: Connection, route: str, payload: Payload, on_progress: OnProgress | None
) -> None:
    form = _Form(payload, on_progress)
    request = {"content": form, "headers": form.headers(), "on_progress": on_progress}
    if connection.ask(Upload, "POST", route, **request).id != payload.id:
        raise _changed(payload)


def download(
    connection: Connection, job: Job, name: str, path: Path, on_progress: OnProgress | None
) -> None:
    """`path` must be a staged one: after an error, it may hold a part of the file."""

    def save(reply: httpx.Response) -> None:
        length = reply.headers.get("content-length", "")
        size_bytes = int(length) if length.isdecimal() else 0
        with path.open("wb") as file:
            file.writelines(
                _reported(reply.iter_bytes(), "download", name, size_bytes, on_progress)
            )

    # Not the URL that the job lists: the key goes only to the address that the caller gave.
    route = f"{route_of(job)}/artifacts/{quote(name, safe='')}"
    connection.exchange(save, "GET", route, on_progress=on_progress)


@dataclass(frozen=True)
class _Form:
    """A multipart body that can be resent. The boundary is the content's hash, so is not in it."""

    payload: Payload
    on_progress: OnProgress | None

    def headers(self) -> dict[str, str]:
        return {
            "Content-Type": f"multipart/form-data; boundary={self.payload.id}",
            "Content-Length": str(len(self._head()) + self.payload.size_bytes + len(self._tail())),
        }

    def __iter__(self) -> Iterator[bytes]:
        name, size_bytes = self.payload.name, self.payload.size_bytes
        yield self._head()
        yield from _reported(self._content(), "upload", name, size_bytes, self.on_progress)
        yield self._tail()

    def _content(self) -> Iterator[bytes]:
        left_bytes = self.payload.size_bytes
        for block in self.payload.blocks():
            if (left_bytes := left_bytes - len(block)) < 0:
                break
            yield block
        if left_bytes:
            raise _changed(self.payload)

    def _head(self) -> bytes:
        name = "".join(c if c.isprintable() and c not in '"\\' else "_" for c in self.payload.name)
        disposition = f'Content-Disposition: form-data; name="file"; filename="{name or "graph"}"'
        return f"--{self.payload.id}\r\n{disposition}\r\n\r\n".encode()

    def _tail(self) -> bytes:
        return f"\r\n--{self.payload.id}--\r\n".encode()


def _changed(payload: Payload) -> BadInput:
    return BadInput(f"{payload.name} changed while it was being sent. Send it once it is complete.")


def _reported(
    blocks: Iterable[bytes], stage: str, name: str, size_bytes: int, on_progress: OnProgress | None
) -> Iterator[bytes]:
    """Says how far it is once a second, and at the end. A size of 0 is one that is not known."""
    whole = f" of {format_bytes(size_bytes)}" if size_bytes else ""
    done_bytes, reported = 0, monotonic()
    for block in blocks:
        yield block
        done_bytes += len(block)
        if on_progress and monotonic() - reported > _REPORT_SECONDS:
            on_progress(Progress(stage=stage, message=f"{name}: {format_bytes(done_bytes)}{whole}"))
            reported = monotonic()
    if on_progress:
        on_progress(Progress(stage=stage, message=f"{name}: {format_bytes(done_bytes)}, done"))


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
    """Save all of `names` or none. With no names, all artifacts replace an earlier job's."""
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
