"""A tenant's locks, which make its limits exact however many requests race.

A lock is a row that a transaction writes, and so holds to its end. That works alike on both
databases, and the row remembers when it was last taken.
"""

from typing import Literal

from lowtide.contract.running import Device
from lowtide.store.database.transactions import Database, Transaction
from lowtide.store.tables import LockRow

LockName = Literal["queue", "quick", "sessions", "storage"] | Device


def take_lock(database: Database, tx: Transaction, tenant: str, name: LockName) -> None:
    taken = {"taken_epoch": database.epoch_seconds}
    lock = database.upsert(LockRow).values(tenant=tenant, name=name, **taken)
    tx.execute(lock.on_conflict_do_update(index_elements=["tenant", "name"], set_=taken))
