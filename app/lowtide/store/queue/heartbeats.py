"""Which workers are alive, so that a job that none of them could take is refused at once."""

from sqlalchemy import delete, select

from lowtide.contract.running import Device
from lowtide.store.backends import Backends
from lowtide.store.tables import WorkerRow

ALIVE_SECONDS = 10.0


class Heartbeats:
    def __init__(self, backends: Backends, alive_seconds: float = ALIVE_SECONDS) -> None:
        self._database = backends.database
        self._expiry = backends.database.epoch_seconds + alive_seconds
        self._expired = WorkerRow.expires_epoch < backends.database.epoch_seconds

    def beat(self, worker_id: str, device: Device) -> None:
        """Also drops the rows of workers that were killed, and so could not retire."""
        renewal = (
            self._database.upsert(WorkerRow)
            .values(id=worker_id, device=device, expires_epoch=self._expiry)
            .on_conflict_do_update(index_elements=["id"], set_={"expires_epoch": self._expiry})
        )
        # Apart, or two late workers could each hold their own row and wait for the other's.
        for statement in (delete(WorkerRow).where(self._expired), renewal):
            with self._database.transaction() as tx:
                tx.execute(statement)

    def retire(self, worker_id: str) -> None:
        with self._database.transaction() as tx:
            tx.execute(delete(WorkerRow).filter_by(id=worker_id))

    def any_alive(self, device: Device) -> bool:
        alive = select(WorkerRow.id).where(WorkerRow.device == device, ~self._expired)
        with self._database.transaction() as tx:
            return tx.scalar(alive.limit(1)) is not None
