"""/v1/optimize: upload and submit in one call."""

from contextlib import suppress
from uuid import uuid4

from fastapi import APIRouter, Request
from fastapi.concurrency import run_in_threadpool

from lowtide.api.dependencies import TenantJobs, TenantUploads
from lowtide.api.forms import GRAPH, FileField, FilledForm, Form
from lowtide.api.problems import problems
from lowtide.api.waiting import SUBMIT_RESPONSES, IdempotencyKey, Waiter
from lowtide.contract.jobs import Job, JobRequest
from lowtide.store.errors import NotFound, StorageFull, TooLarge, Unavailable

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
    jobs: TenantJobs,
    waiter: Waiter,
    idempotency_key: IdempotencyKey = None,
) -> Job:
    """Send a graph and optimize it. A request that was answered before comes back `cached`.

    The files go with the last job that names them.
    """
    hold = uuid4().hex
    form = await _FORM.read(request, uploads, hold)

    def submit() -> Job:
        try:
            return jobs.submit(_work(form), idempotency_key)
        finally:
            for field, upload in form.files.items():
                with suppress(NotFound, Unavailable):  # A hold also runs out by itself.
                    uploads.release(_FORM.files[field].kind, upload.id, hold)

    return await waiter.submitted(await run_in_threadpool(submit))


def _work(form: FilledForm) -> JobRequest:
    return JobRequest(
        graph_id=form.files["graph"].id,
        inputs_id=form.files["inputs"].id if "inputs" in form.files else None,
        options=form.options,
        **dict(form.envelope),
    )
