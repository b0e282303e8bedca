"""A tenant's plan cache. Only a job's process can tell what an entry means, or if it is whole."""

from sqlalchemy import update

from lowtide.store.backends import Backends
from lowtide.store.quota import Quota
from lowtide.store.tables import PlanRow, now


class Plans:
    def __init__(self, backends: Backends, tenant: str) -> None:
        self._database = backends.database
        self._quota = Quota(backends, tenant)
        self._tenant = tenant

    def get(self, key: str) -> bytes | None:
        touch = update(PlanRow).filter_by(tenant=self._tenant, key=key).values(used_at=now())
        with self._database.transaction() as tx:
            return tx.scalar(touch.returning(PlanRow.entry))

    def put(self, key: str, entry: bytes) -> None:
        """An entry for which there is no room is dropped."""
        fresh = {"entry": entry, "used_at": now()}
        statement = (
            self._database.upsert(PlanRow)
            .values(tenant=self._tenant, key=key, **fresh)
            .on_conflict_do_update(index_elements=["tenant", "key"], set_=fresh)
        )
        with self._database.transaction() as tx:
            if self._quota.usage(tx).total_bytes + len(entry) <= self._quota.most_bytes:
                tx.execute(statement)
