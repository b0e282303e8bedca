"""Webhooks on the wire: how a delivery stands, and the secret that signs it."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from lowtide.contract.record import Record


class Delivery(Record):
    """How far the telling of a job's end has come."""

    id: str = Field(description="The `webhook-id` of every attempt.")
    status: Literal["pending", "delivered", "failed"] = "pending"
    attempts: int = 0
    error: str | None = Field(default=None, description="Why the latest attempt failed.")
    next_attempt_at: datetime | None = None


class WebhookSecret(Record):
    secret: str = Field(description="`whsec_` and a key in base64.")
    previous_expires_at: datetime | None = Field(
        default=None, description="Until then, the secret before this one signs as well."
    )
