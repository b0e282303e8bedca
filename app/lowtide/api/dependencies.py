"""What endpoints are given: the store, as the caller's tenant sees it."""

from typing import Annotated
from urllib.parse import quote

from fastapi import Depends, Query, Request

from lowtide.store.backends import Backends
from lowtide.store.jobs import Jobs
from lowtide.store.sessions import Sessions
from lowtide.store.uploads import Uploads


async def _backends(request: Request) -> Backends:
    backends: Backends = request.app.state.backends
    return backends


async def _tenant(request: Request) -> str:
    """As the gate found it."""
    tenant: str = request.state.tenant
    return tenant


OpenBackends = Annotated[Backends, Depends(_backends)]
Tenant = Annotated[str, Depends(_tenant)]


async def _uploads(backends: OpenBackends, tenant: Tenant) -> Uploads:
    return Uploads(backends, tenant)


async def tenant_jobs(request: Request) -> Jobs:
    """It names no dependencies, since FastAPI's solving of each shows in a cache hit's time."""

    def artifact_url(job_id: str, name: str) -> str:
        return f"{request.base_url}v1/jobs/{job_id}/artifacts/{quote(name)}"

    return Jobs(await _backends(request), await _tenant(request), artifact_url)


async def _sessions(backends: OpenBackends, tenant: Tenant) -> Sessions:
    return Sessions(backends, tenant)


TenantSessions = Annotated[Sessions, Depends(_sessions)]
TenantUploads = Annotated[Uploads, Depends(_uploads)]
TenantJobs = Annotated[Jobs, Depends(tenant_jobs)]

PageLimit = Annotated[int, Query(ge=1, le=1000)]
PageCursor = Annotated[str | None, Query(description="The last page's `next_cursor`.")]
