"""A tenant's graphs and sample tensors, each known by the hash of its content."""

import asyncio
import hashlib
import re
import time
from collections.abc import AsyncIterable, AsyncIterator, Iterable
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from sqlalchemy import ColumnElement, func, select, update

from lowtide.contract.errors import BadInput
from lowtide.contract.jobs import LIVE_STATUSES, ListedUpload, Upload, UploadPage
from lowtide.store.backends import Backends
from lowtide.store.blobs.loose import LooseBlobs
from lowtide.store.cursors import bad_cursor
from lowtide.store.database import Transaction
from lowtide.store.errors import Conflict, NotFound, TooLarge
from lowtide.store.holds import IS_HELD, JOB_COLUMNS, delete_uploads, end_holds, names_it, take_hold
from lowtide.store.quota import Quota
from lowtide.store.tables import HoldRow, JobRow, UploadKind, UploadRow, now

_MOST_NAME_BYTES = 200
_HASH = re.compile("[0-9a-f]{64}")
_ROUTES = {"graph": "/v1/graphs", "tensors": "/v1/tensors"}
_EXPECTED = {
    "graph": "an ONNX model, a cost graph or a buffer list",
    "tensors": "an .npz with an array for each input",
}


@dataclass(frozen=True)
class Received:
    """A file in the blob store that no row points at yet: it is either kept or discarded."""

    kind: UploadKind
    id: str
    name: str
    size_bytes: int
    blob_key: str


@dataclass(frozen=True)
class _Allowance:
    most_bytes: int
    refusal: BadInput

    def check(self, size_bytes: int) -> None:
        if size_bytes > self.most_bytes:
            raise self.refusal


class Uploads:
    def __init__(self, backends: Backends, tenant: str) -> None:
        self._backends = backends
        self._database = backends.database
        self._blobs = backends.blobs
        self._loose = LooseBlobs(backends)
        self._quota = Quota(backends, tenant)
        self._tenant = tenant
        self._renew_seconds = backends.settings.retention_grace_seconds / 4
        self.most_bytes = backends.settings.max_upload_size

    def expect(self, kinds: Iterable[UploadKind], least_bytes: int) -> None:
        """Refuse files of that size in all, before any of them is read."""
        allowances = sorted(map(self._allowance, kinds), key=lambda each: each.most_bytes)
        if least_bytes > sum(each.most_bytes for each in allowances):
            raise allowances[-1].refusal

    async def receive(self, kind: UploadKind, name: str, chunks: AsyncIterable[bytes]) -> Received:
        """Hash the file on its way into the blob store, in one pass."""
        name, digest, size_bytes = _plain_name(name) or kind, hashlib.sha256(), 0
        allowance = await asyncio.to_thread(self._allowance, kind)
        blob_key = f"{self._tenant}/uploads/{uuid4().hex}"

        async def measured() -> AsyncIterator[bytes]:
            nonlocal size_bytes
            renewed = time.monotonic()
            async for chunk in chunks:
                allowance.check(size_bytes := size_bytes + len(chunk))
                if time.monotonic() - renewed > self._renew_seconds:
                    renewed = time.monotonic()
                    await asyncio.to_thread(self._loose.renew, blob_key)
                digest.update(chunk)
                yield chunk
            if size_bytes == 0:
                raise BadInput(f"The file {name} is empty. Send {_EXPECTED[kind]}.")

        await asyncio.to_thread(self._loose.announce, blob_key)
        try:
            await self._blobs.put_stream(blob_key, measured())
        except Exception:
            await asyncio.to_thread(self._loose.discard, blob_key)
            raise
        return Received(kind, digest.hexdigest(), name, size_bytes, blob_key)

    def keep(self, file: Received, hold: str | None = None) -> Upload:
        """With a `hold`, only until that and its jobs are gone, unless it was ever sent without.

        A file that is already stored takes no more room, so the limit never refuses it.
        """
        again = {"name": file.name, "sent_at": now()} | ({} if hold else {"kept": True})
        statement = (
            self._database.upsert(UploadRow)
            .values(tenant=self._tenant, kept=not hold, **vars(file))
            .on_conflict_do_update(index_elements=["tenant", "kind", "id"], set_=again)
            .returning(UploadRow)
        )
        with self._database.transaction() as tx:
            row = tx.scalars(statement).one()
            if hold:
                take_hold(self._backends, tx, row, hold)
            if is_new := row.blob_key == file.blob_key:
                self._loose.adopt(tx, file.blob_key)
                self._quota.admit(tx, file.size_bytes)
        if not is_new:
            if self._blobs.is_missing(row.blob_key):
                self._replace_blob(row.blob_key, file)
            self.discard(file)
        return Upload.model_validate(row, from_attributes=True)

    def discard(self, *files: Received) -> None:
        """Those that have been kept stay."""
        self._loose.discard(*(file.blob_key for file in files))

    def hold(self, kind: UploadKind, upload_id: str, name: str) -> Upload:
        """As `look_up`, and the upload then stays until the hold is released or runs out."""
        self.look_up(kind, upload_id)
        touch = update(UploadRow).where(self._is(kind, upload_id)).values(sent_at=now())
        with self._database.transaction() as tx:
            if (row := tx.scalar(touch.returning(UploadRow))) is None:
                raise _no_upload(kind, upload_id)
            take_hold(self._backends, tx, row, name)
        return Upload.model_validate(row, from_attributes=True)

    def release(self, kind: UploadKind, upload_id: str, name: str) -> None:
        """The upload goes if nothing else keeps it. A hold that is already over is no error."""
        self.get(kind, upload_id)
        own = (HoldRow.tenant == self._tenant) & (HoldRow.kind == kind) & (HoldRow.name == name)
        end_holds(self._backends, own & (HoldRow.upload_id == upload_id))

    def page(self, kind: UploadKind, limit: int, cursor: str | None = None) -> UploadPage:
        if cursor and not _HASH.fullmatch(cursor):
            raise bad_cursor(cursor)
        jobs = select(func.count(JobRow.position)).where(names_it(kind)).scalar_subquery()
        query = select(UploadRow.__table__, jobs.label("jobs"), IS_HELD.label("held"))
        query = query.filter_by(tenant=self._tenant, kind=kind).order_by(UploadRow.id)
        with self._database.transaction() as tx:
            rows = tx.execute(query.where(UploadRow.id > (cursor or "")).limit(limit + 1)).all()
        items = [ListedUpload.model_validate(row, from_attributes=True) for row in rows[:limit]]
        return UploadPage(items=items, next_cursor=items[-1].id if len(rows) > limit else None)

    def get(self, kind: UploadKind, upload_id: str) -> Upload:
        with self._database.transaction() as tx:
            return Upload.model_validate(self._row(tx, kind, upload_id), from_attributes=True)

    def look_up(self, kind: UploadKind, upload_id: str) -> Upload:
        """For a sender: an upload whose blob is lost must be sent again, and so is not found."""
        with self._database.transaction() as tx:
            row = self._row(tx, kind, upload_id)
        if self._blobs.is_missing(row.blob_key):
            raise _no_upload(kind, upload_id)
        return Upload.model_validate(row, from_attributes=True)

    def copy_into(self, folder: Path, kind: UploadKind, upload_id: str) -> Path:
        """The copy has the sender's name for it, which is what error messages should call it."""
        with self._database.transaction() as tx:
            row = self._row(tx, kind, upload_id)
        folder.mkdir()
        self._blobs.get_file(row.blob_key, folder / row.name)
        return folder / row.name

    def delete(self, kind: UploadKind, upload_id: str) -> None:
        with self._database.transaction() as tx:
            self._row(tx, kind, upload_id)
            # Deleting first waits for any submit that holds the row. See jobs.removal.
            keys = delete_uploads(self._backends, tx, self._is(kind, upload_id))
            readers = select(JobRow.id).where(
                JobRow.tenant == self._tenant,
                JobRow.status.in_(LIVE_STATUSES),
                JOB_COLUMNS[kind] == upload_id,
            )
            if job_id := tx.scalar(readers.limit(1)):
                raise Conflict(f"Job {job_id} still needs this file. Wait for it, or cancel it.")
        self._loose.discard(*keys)

    def _replace_blob(self, lost_key: str, file: Received) -> None:
        lost = update(UploadRow).filter_by(tenant=self._tenant, id=file.id, blob_key=lost_key)
        with self._database.transaction() as tx:
            if tx.scalar(lost.values(blob_key=file.blob_key).returning(UploadRow.id)):
                self._loose.adopt(tx, file.blob_key)
                self._loose.release(tx, lost_key)

    def _allowance(self, kind: UploadKind) -> _Allowance:
        """At least the size of any stored file, since sending that again needs no room."""
        largest = select(func.max(UploadRow.size_bytes)).filter_by(tenant=self._tenant, kind=kind)
        with self._database.transaction() as tx:
            usage = self._quota.usage(tx)
            room_bytes = max(self._quota.most_bytes - usage.firm_bytes, tx.scalar(largest) or 0)
        if room_bytes < self.most_bytes:
            return _Allowance(room_bytes, self._quota.refusal(usage))
        return _Allowance(self.most_bytes, TooLarge.over(self.most_bytes))

    def _is(self, kind: UploadKind, upload_id: str) -> ColumnElement[bool]:
        own = (UploadRow.tenant == self._tenant) & (UploadRow.kind == kind)
        return own & (UploadRow.id == upload_id)

    def _row(self, tx: Transaction, kind: UploadKind, upload_id: str) -> UploadRow:
        key = (self._tenant, kind, upload_id)
        if _HASH.fullmatch(upload_id) and (row := tx.get(UploadRow, key)):
            return row
        raise _no_upload(kind, upload_id)


def _no_upload(kind: UploadKind, upload_id: str) -> NotFound:
    return NotFound(
        f"There is no {kind} upload {upload_id[:80]!r}. "
        f"Send the file to POST {_ROUTES[kind]} and use the id that comes back."
    )


def _plain_name(name: str) -> str:
    """The last part of a sender's path, made safe as a file name."""
    printable = "".join(filter(str.isprintable, re.split(r"[/\\]", name)[-1]))
    return printable.encode()[-_MOST_NAME_BYTES:].decode(errors="ignore").strip(". ")
