"""The database's schema. A change needs a migration: `make migration NAME=...` drafts it.

The schema's revision is also the version of the JSON in its rows. So a change to a stored record,
unless it only adds a field with a default, needs a migration that rewrites the old ones.
"""

from lowtide.store.tables.base import Table, UploadKind, now
from lowtide.store.tables.jobs import (
    AWAITS_DELIVERY,
    IS_QUICK,
    DeliveryRow,
    EventRow,
    JobRow,
    LabelRow,
    ResultRow,
)
from lowtide.store.tables.service import LooseBlobRow, TallyRow, WorkerRow
from lowtide.store.tables.tenants import (
    DEFAULT_TENANT,
    HoldRow,
    KeyRow,
    LockRow,
    PlanRow,
    SessionRow,
    UploadRow,
    WebhookSecretRow,
)

__all__ = [
    "AWAITS_DELIVERY",
    "DEFAULT_TENANT",
    "IS_QUICK",
    "DeliveryRow",
    "EventRow",
    "HoldRow",
    "JobRow",
    "KeyRow",
    "LabelRow",
    "LockRow",
    "LooseBlobRow",
    "PlanRow",
    "ResultRow",
    "SessionRow",
    "Table",
    "TallyRow",
    "UploadKind",
    "UploadRow",
    "WebhookSecretRow",
    "WorkerRow",
    "now",
]
