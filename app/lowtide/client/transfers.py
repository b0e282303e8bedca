"""Files to and from a server, a block at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from urllib.parse import quote

import httpx

from lowtide.client.connection import Connection
from lowtide.client.errors import ServiceError
from lowtide.client.jobs import Job, route_of
from lowtide.client.parcels import Parcel
from lowtide.contract.errors import BadInput
from lowtide.contract.jobs import Upload
from lowtide.contract.progress import OnProgress, Progress
from lowtide.contract.quantities import format_bytes

_REPORT_SECONDS = 1.0


def upload(
    connection: Connection, route: str, parcel: Parcel, on_progress: OnProgress | None
) -> str:
    """The parcel's id, once the server has it. It is sent only if the server lacks it."""
    try:
        return connection.ask(Upload, "GET", f"{route}/{parcel.id}", on_progress=on_progress).id
    except ServiceError as error:
        if error.problem().type != "urn:lowtide:not-found":
            raise
    form = _Form(parcel, on_progress)
    request = {"content": form, "headers": form.headers(), "on_progress": on_progress}
    if connection.ask(Upload, "POST", route, **request).id != parcel.id:
        raise _changed(parcel)
    return parcel.id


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
    """A multipart body that can be sent again. No content holds its own hash, the boundary."""

    parcel: Parcel
    on_progress: OnProgress | None

    def headers(self) -> dict[str, str]:
        return {
            "Content-Type": f"multipart/form-data; boundary={self.parcel.id}",
            "Content-Length": str(len(self._head()) + self.parcel.size_bytes + len(self._tail())),
        }

    def __iter__(self) -> Iterator[bytes]:
        name, size_bytes = self.parcel.name, self.parcel.size_bytes
        yield self._head()
        yield from _reported(self._content(), "upload", name, size_bytes, self.on_progress)
        yield self._tail()

    def _content(self) -> Iterator[bytes]:
        left_bytes = self.parcel.size_bytes
        for block in self.parcel.blocks():
            if (left_bytes := left_bytes - len(block)) < 0:
                break
            yield block
        if left_bytes:
            raise _changed(self.parcel)

    def _head(self) -> bytes:
        name = "".join(c if c.isprintable() and c not in '"\\' else "_" for c in self.parcel.name)
        disposition = f'Content-Disposition: form-data; name="file"; filename="{name or "graph"}"'
        return f"--{self.parcel.id}\r\n{disposition}\r\n\r\n".encode()

    def _tail(self) -> bytes:
        return f"\r\n--{self.parcel.id}--\r\n".encode()


def _changed(parcel: Parcel) -> BadInput:
    return BadInput(f"{parcel.name} changed while it was being sent. Send it once it is complete.")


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
