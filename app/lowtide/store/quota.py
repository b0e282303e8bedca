"""The limit on a tenant's stored bytes.

Plans count, but give way to everything else: they are only a cache, and no route deletes them.
"""

from dataclasses import dataclass, replace

from sqlalchemy import SQLColumnExpression, delete, func, select

from lowtide.contract.quantities import format_bytes
from lowtide.store.backends import Backends
from lowtide.store.database import Transaction
from lowtide.store.database.locks import take_lock
from lowtide.store.errors import StorageFull
from lowtide.store.tables import PlanRow, ResultRow, SessionRow, UploadRow

SIZES: tuple[tuple[SQLColumnExpression[str], SQLColumnExpression[int]], ...] = (
    (UploadRow.tenant, UploadRow.size_bytes),
    (ResultRow.tenant, ResultRow.size_bytes),
    (SessionRow.tenant, SessionRow.size_bytes),
    (PlanRow.tenant, func.length(PlanRow.entry)),
)
"""Each table's owner and size, in the order of `Usage`."""


@dataclass(frozen=True)
class Usage:
    upload_bytes: int
    result_bytes: int
    session_bytes: int
    plan_bytes: int

    @property
    def firm_bytes(self) -> int:
        """Those that do not give way."""
        return self.upload_bytes + self.result_bytes + self.session_bytes

    @property
    def total_bytes(self) -> int:
        return self.firm_bytes + self.plan_bytes


class Quota:
    def __init__(self, backends: Backends, tenant: str) -> None:
        self._database = backends.database
        self._tenant = tenant
        self.most_bytes = backends.settings.max_stored_size

    def usage(self, tx: Transaction) -> Usage:
        totals = (
            select(func.coalesce(func.sum(size), 0)).where(owner == self._tenant).scalar_subquery()
            for owner, size in SIZES
        )
        return Usage(*map(int, tx.execute(select(*totals)).one()))

    def admit(self, tx: Transaction, added_bytes: int) -> None:
        """Judge the upload that this transaction has written. Racing ones take turns."""
        take_lock(self._database, tx, self._tenant, "storage")
        self.enforce(tx, added_bytes)

    def enforce(self, tx: Transaction, added_bytes: int = 0) -> None:
        """Refuse to go on while the tenant is past its limit."""
        usage = self.usage(tx)
        if usage.firm_bytes > self.most_bytes:
            raise self.refusal(replace(usage, upload_bytes=usage.upload_bytes - added_bytes))
        if usage.total_bytes > self.most_bytes:
            tx.execute(delete(PlanRow).filter_by(tenant=self._tenant))

    def refusal(self, usage: Usage) -> StorageFull:
        return StorageFull(
            f"There is no room for this within your limit of {format_bytes(self.most_bytes)} "
            f"stored. You hold {format_bytes(usage.upload_bytes)} of uploads, "
            f"{format_bytes(usage.result_bytes)} of results and "
            f"{format_bytes(usage.session_bytes)} of sessions. Free some with DELETE on "
            "/v1/graphs/{id}, /v1/tensors/{id}, /v1/jobs/{id} or /v1/sessions/{id}; GET on each "
            "collection lists them. The service's operator can raise LOWTIDE_MAX_STORED_SIZE."
        )
