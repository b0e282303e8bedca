"""/v1/webhooks/secret: what a receiver checks signatures with."""

from fastapi import APIRouter, Response

from lowtide.api.dependencies import OpenBackends, Tenant
from lowtide.contract.webhooks import WebhookSecret
from lowtide.store.webhooks.signing import Signer

router = APIRouter(prefix="/webhooks/secret", tags=["webhooks"])


@router.get("")
def get_webhook_secret(backends: OpenBackends, tenant: Tenant, response: Response) -> WebhookSecret:
    """The secret that signs your webhooks, for any Standard Webhooks library."""
    response.headers["Cache-Control"] = "no-store"
    return Signer(backends.database, tenant).secret()


@router.post("/rotate")
def rotate_webhook_secret(backends: OpenBackends, tenant: Tenant) -> WebhookSecret:
    """Make a new secret. For a day, deliveries carry the old one's signature as well."""
    return Signer(backends.database, tenant).rotate()
