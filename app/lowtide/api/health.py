"""/health: whether to restart this process, and whether to send it requests."""

import asyncio
from typing import Literal

from fastapi import APIRouter, Request
from pydantic import Field

from lowtide.api.problems import Relayed, problems
from lowtide.api.readiness import Probe, State
from lowtide.contract.errors import Problem
from lowtide.contract.record import Record
from lowtide.contract.version import VERSION
from lowtide.store.errors import Unavailable

router = APIRouter(prefix="/health", tags=["health"])

_VERDICTS = {"unavailable": "is unavailable", "timeout": "did not answer in time"}


class Health(Record):
    status: Literal["ok"] = "ok"
    version: str = VERSION


class Readiness(Health):
    checks: dict[str, State] = Field(examples=[{"database": "ok", "queue": "ok", "blobs": "ok"}])


class _NotReady(Problem):
    checks: dict[str, State]


@router.get("/live")
async def live() -> Health:
    """The process is answering."""
    return Health()


@router.get("/ready", responses=problems(Unavailable))
async def ready(request: Request) -> Readiness:
    """The database, the queue and the blob store are answering too. A 503 also has `checks`."""
    probes: dict[str, Probe] = request.app.state.probes
    states = await asyncio.gather(*(probe.state() for probe in probes.values()))
    checks = dict(zip(probes, states, strict=True))
    if faults := [f"{probes[n].title} {_VERDICTS[s]}." for n, s in checks.items() if s != "ok"]:
        # Anyone may ask, so causes, which name hosts and users, go only to the log.
        problem = Unavailable(f"{' '.join(faults)} See the API's log.").problem()
        raise Relayed(_NotReady(**problem.model_dump(), checks=checks))
    return Readiness(checks=checks)
