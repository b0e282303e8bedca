"""/v1/optimize: upload and submit in one call."""

from fastapi import APIRouter, Request

from lowtide.api.dependencies import TenantUploads
from lowtide.api.forms import GRAPH, FileField, Form
from lowtide.api.problems import problems
from lowtide.api.waiting import SUBMIT_RESPONSES, IdempotencyKey, Waiter
from lowtide.contract.jobs import Job, JobRequest
from lowtide.store.errors import StorageFull, TooLarge

router = APIRouter(tags=["optimize"])

_INPUTS = FileField("tensors", "Sample inputs, as an .npz.", "sample.npz", required=False)
_FORM = Form({"graph": GRAPH, "inputs": _INPUTS}, takes_options=True)


@router.post(
    "/optimize",
    status_code=202,
    responses=SUBMIT_RESPONSES | problems(TooLarge, StorageFull),
    openapi_extra=_FORM.openapi(),
)
async def optimize(
    request: Request,
    uploads: TenantUploads,
    waiter: Waiter,
    idempotency_key: IdempotencyKey = None,
) -> Job:
    """Send a graph and optimize it. A request that was answered before comes back `cached`."""
    form = await _FORM.read(request, uploads)
    inputs_id = form.files["inputs"].id if "inputs" in form.files else None
    work = JobRequest(
        graph_id=form.files["graph"].id,
        inputs_id=inputs_id,
        options=form.options,
        **dict(form.envelope),
    )
    return await waiter.submit(work, idempotency_key)
