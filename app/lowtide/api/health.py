"""/health: whether to restart this process, and whether to send it requests."""

from typing import Literal

from fastapi import APIRouter

from lowtide.api.dependencies import OpenBackends
from lowtide.api.problems import problems
from lowtide.contract.record import Record
from lowtide.contract.version import VERSION
from lowtide.store.errors import Unavailable

router = APIRouter(prefix="/health", tags=["health"])


class Health(Record):
    status: Literal["ok"] = "ok"
    version: str = VERSION


@router.get("/live")
async def live() -> Health:
    """The process is answering."""
    return Health()


@router.get("/ready", responses=problems(Unavailable))
def ready(backends: OpenBackends) -> Health:
    """The database, the queue and the blob store are answering too."""
    backends.check()
    return Health()
