"""A session as a worker sees it: copied into a job's folder, and advanced if that job succeeds."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from sqlalchemy import select, update

from lowtide.contract.jobs import JobResult
from lowtide.contract.sessions import CALL, LOG, MEMO, NEXT, Log
from lowtide.store.backends import Backends
from lowtide.store.blobs.loose import LooseBlobs
from lowtide.store.database import Transaction
from lowtide.store.queue.claims import Claim, Claims
from lowtide.store.sessions.expiry import next_expiry
from lowtide.store.tables import SessionRow


@dataclass(frozen=True)
class Checkout:
    backends: Backends
    claim: Claim
    row: SessionRow
    folder: Path

    def succeed(self, document: JobResult, files: Sequence[Path]) -> bool:
        """As `Claims.succeed`, with the state that the job left, if it left one."""
        claims, blobs, state = Claims(self.backends), self.backends.blobs, self.folder / NEXT
        if not state.exists():
            return claims.succeed(self.claim, document, files)
        memo_key = f"{self.row.tenant}/sessions/{uuid4().hex}"
        size_bytes = sum((state / name).stat().st_size for name in (LOG, MEMO))
        advance = (
            update(SessionRow)
            .filter_by(id=self.row.id)
            .values(log=Log.model_validate_json((state / LOG).read_bytes()).model_dump(mode="json"))
            .values(version=self.row.version + bool((self.row.call or {}).get("steps")))
            .values(memo_key=memo_key, call=None, expires_at=next_expiry(self.backends))
            .values(size_bytes=size_bytes)
        )
        loose, outdated = LooseBlobs(self.backends), list(filter(None, [self.row.memo_key]))

        def move_on(tx: Transaction) -> None:
            tx.execute(advance)
            loose.adopt(tx, memo_key)
            loose.release(tx, *outdated)

        with loose.writing(memo_key):
            blobs.put_file(memo_key, state / MEMO)
            held = claims.succeed(self.claim, document, files, along_with=move_on)
        loose.discard(*outdated)
        return held


def check_out(backends: Backends, claim: Claim, folder: Path) -> Checkout | None:
    """None if the job is no session's."""
    with backends.database.transaction() as tx:
        row = tx.scalar(select(SessionRow).filter_by(job_id=claim.job_id))
    if row is None:
        return None
    folder.mkdir()
    (folder / LOG).write_text(json.dumps(row.log))
    (folder / CALL).write_text(json.dumps(row.call))
    if row.memo_key is not None:
        backends.blobs.get_file(row.memo_key, folder / MEMO)
    return Checkout(backends, claim, row, folder)
