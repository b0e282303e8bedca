"""What keeps an upload, and its removal once nothing does.

An upload is `kept` if its sender means to use it again, and then only its age or a DELETE removes
it. Any other lasts while a job names it or a hold is on it. A hold is a lease for the time before
there is a job: a form that is being filled in, or a submit that is under way.

Whoever lets go locks the upload's row, and only then looks for others that need it. Whoever takes
it locks that row too. So of two that let go at once, the later one removes it, and one that takes
it either is seen or finds it gone.
"""

from collections.abc import Collection
from datetime import timedelta

from sqlalchemy import ColumnElement, and_, delete, exists, select, tuple_

from lowtide.store.backends import Backends
from lowtide.store.blobs.loose import LooseBlobs
from lowtide.store.database import Transaction
from lowtide.store.tables import HoldRow, JobRow, UploadKind, UploadRow, now

UploadKey = tuple[str, UploadKind, str]
"""A tenant, a kind and an id."""

JOB_COLUMNS = {"graph": JobRow.graph_id, "tensors": JobRow.inputs_id}

_UPLOAD_KEY = (UploadRow.tenant, UploadRow.kind, UploadRow.id)
_HELD_KEY = (HoldRow.tenant, HoldRow.kind, HoldRow.upload_id)
_HOLD_SECONDS = 3600
_BATCH_ROWS = 200


def names_it(kind: UploadKind) -> ColumnElement[bool]:
    """Joins an upload to its jobs."""
    return (JobRow.tenant == UploadRow.tenant) & (JOB_COLUMNS[kind] == UploadRow.id)


IS_HELD = exists().where(*(held == own for held, own in zip(_HELD_KEY, _UPLOAD_KEY, strict=True)))
IS_UNUSED = ~IS_HELD & ~exists().where(names_it("graph")) & ~exists().where(names_it("tensors"))


def take_hold(backends: Backends, tx: Transaction, upload: UploadRow, name: str) -> None:
    """Or renew it. Call in a transaction that has written the upload's row."""
    place = {"tenant": upload.tenant, "kind": upload.kind, "upload_id": upload.id, "name": name}
    term = {"expires_at": now() + timedelta(seconds=_HOLD_SECONDS)}
    hold = backends.database.upsert(HoldRow).values(**place, **term)
    tx.execute(hold.on_conflict_do_update(index_elements=list(place), set_=term))


def end_holds(backends: Backends, which: ColumnElement[bool]) -> int:
    """End a batch of them, and remove the uploads that they alone kept. Returns how many."""
    with backends.database.transaction() as tx:
        found = tx.execute(select(*_HELD_KEY).where(which).limit(_BATCH_ROWS))
        if not (uploads := [(tenant, kind, upload_id) for tenant, kind, upload_id in found]):
            return 0
        _lock(tx, uploads)  # Before their holds, as everyone else does.
        tx.execute(delete(HoldRow).where(which, tuple_(*_HELD_KEY).in_(uploads)))
        keys = delete_unused(backends, tx, uploads)
    LooseBlobs(backends).discard(*keys)
    return len(uploads)


def delete_unused(backends: Backends, tx: Transaction, uploads: Collection[UploadKey]) -> list[str]:
    """Call in the transaction that lets go of them. Returns the keys to discard."""
    _lock(tx, uploads)
    return delete_uploads(backends, tx, _among(uploads) & ~UploadRow.kept & IS_UNUSED)


def delete_uploads(backends: Backends, tx: Transaction, which: ColumnElement[bool]) -> list[str]:
    """Returns the keys to discard."""
    keys = list(tx.scalars(delete(UploadRow).where(which).returning(UploadRow.blob_key)))
    LooseBlobs(backends).release(tx, *keys)
    return keys


def _lock(tx: Transaction, uploads: Collection[UploadKey]) -> None:
    """Graphs before tensors, as a submit takes them."""
    tx.execute(select(UploadRow.id).where(_among(uploads)).order_by(*_UPLOAD_KEY).with_for_update())


def _among(uploads: Collection[UploadKey]) -> ColumnElement[bool]:
    """SQLite uses no index for a list of tuples, but does for a list of values in each column."""
    columns = (key.in_({upload[n] for upload in uploads}) for n, key in enumerate(_UPLOAD_KEY))
    return and_(*columns, tuple_(*_UPLOAD_KEY).in_(uploads))
