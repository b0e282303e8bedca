"""A tenant's graphs and sample tensors, each known by the hash of its content."""

import asyncio
import hashlib
import re
from collections.abc import AsyncIterable, AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from sqlalchemy import select
from sqlalchemy.orm import Session

from lowtide.contract.errors import BadInput
from lowtide.contract.jobs import LIVE_STATUSES, Upload
from lowtide.contract.quantities import format_bytes
from lowtide.store.backends import Backends
from lowtide.store.errors import Conflict, NotFound
from lowtide.store.tables import JobRow, UploadKind, UploadRow

_MOST_NAME_BYTES = 200
_HASH = re.compile("[0-9a-f]{64}")
_ROUTES = {"graph": "/v1/graphs", "tensors": "/v1/tensors"}
_EXPECTED = {
    "graph": "an ONNX model, a cost graph or a buffer list",
    "tensors": "an .npz with an array for each input",
}
_JOB_COLUMNS = {"graph": JobRow.graph_id, "tensors": JobRow.inputs_id}


class TooLarge(BadInput):
    """The upload is over the service's limit."""

    code = "too-large"
    title = "Upload too large"
    status = 413

    @classmethod
    def over(cls, most_bytes: int) -> "TooLarge":
        return cls(
            f"The upload is larger than the limit of {format_bytes(most_bytes)}. "
            "The service's operator can raise LOWTIDE_MAX_UPLOAD_SIZE."
        )


@dataclass(frozen=True)
class Received:
    """A file in the blob store that no row points at yet: it is either kept or discarded."""

    kind: UploadKind
    id: str
    name: str
    size_bytes: int
    blob_key: str


class Uploads:
    def __init__(self, backends: Backends, tenant: str) -> None:
        self._database = backends.database
        self._blobs = backends.blobs
        self._tenant = tenant
        self.most_bytes = backends.settings.max_upload_size

    async def receive(self, kind: UploadKind, name: str, chunks: AsyncIterable[bytes]) -> Received:
        """Hash the file on its way into the blob store, in one pass."""
        name, digest, size_bytes = _plain_name(name) or kind, hashlib.sha256(), 0

        async def measured() -> AsyncIterator[bytes]:
            nonlocal size_bytes
            async for chunk in chunks:
                size_bytes += len(chunk)
                if size_bytes > self.most_bytes:
                    raise TooLarge.over(self.most_bytes)
                digest.update(chunk)
                yield chunk

        blob_key = f"{self._tenant}/uploads/{uuid4().hex}"
        await self._blobs.put_stream(blob_key, measured())
        if size_bytes == 0:
            await asyncio.to_thread(self._blobs.delete, blob_key)
            raise BadInput(f"The file {name} is empty. Send {_EXPECTED[kind]}.")
        return Received(kind, digest.hexdigest(), name, size_bytes, blob_key)

    def keep(self, file: Received) -> Upload:
        statement = (
            self._database.upsert(UploadRow)
            .values(tenant=self._tenant, **vars(file))
            .on_conflict_do_update(
                index_elements=["tenant", "kind", "id"], set_={"name": file.name}
            )
            .returning(UploadRow)
        )
        with self._database.transaction() as session:
            row = session.scalars(statement).one()
        if row.blob_key != file.blob_key:
            self.discard(file)
        return Upload.model_validate(row, from_attributes=True)

    def discard(self, *files: Received) -> None:
        self._blobs.delete(*(file.blob_key for file in files))

    def get(self, kind: UploadKind, upload_id: str) -> Upload:
        with self._database.transaction() as session:
            return Upload.model_validate(self._row(session, kind, upload_id), from_attributes=True)

    def copy_into(self, folder: Path, kind: UploadKind, upload_id: str) -> Path:
        """The copy has the sender's name for it, which is what error messages should call it."""
        with self._database.transaction() as session:
            row = self._row(session, kind, upload_id)
        folder.mkdir()
        self._blobs.get_file(row.blob_key, folder / row.name)
        return folder / row.name

    def delete(self, kind: UploadKind, upload_id: str) -> None:
        with self._database.transaction() as session:
            row = self._row(session, kind, upload_id)
            readers = select(JobRow.id).where(
                JobRow.tenant == self._tenant,
                JobRow.status.in_(LIVE_STATUSES),
                _JOB_COLUMNS[kind] == upload_id,
            )
            if job_id := session.scalar(readers.limit(1)):
                raise Conflict(f"Job {job_id} still needs this file. Wait for it, or cancel it.")
            session.delete(row)
        self._blobs.delete(row.blob_key)

    def _row(self, session: Session, kind: UploadKind, upload_id: str) -> UploadRow:
        key = (self._tenant, kind, upload_id)
        if _HASH.fullmatch(upload_id) and (row := session.get(UploadRow, key)):
            return row
        raise NotFound(
            f"There is no {kind} upload {upload_id[:80]!r}. "
            f"Send the file to POST {_ROUTES[kind]} and use the id that comes back."
        )


def _plain_name(name: str) -> str:
    """The last part of a sender's path, made safe as a file name."""
    printable = "".join(filter(str.isprintable, re.split(r"[/\\]", name)[-1]))
    return printable.encode()[-_MOST_NAME_BYTES:].decode(errors="ignore").strip(". ")
