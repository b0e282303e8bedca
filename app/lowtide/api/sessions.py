"""/v1/sessions: eager evaluation. Each call is a job, so nothing here runs a graph."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from lowtide.api.dependencies import TenantJobs, TenantSessions
from lowtide.api.problems import problems
from lowtide.api.waiting import SUBMIT_RESPONSES, IdempotencyKey, Waiter
from lowtide.contract.jobs import Job
from lowtide.contract.sessions import (
    Call,
    EvaluateOptions,
    EvaluateRequest,
    ExportRequest,
    NewSession,
    OptimizeRequest,
    SessionPage,
    SessionState,
)
from lowtide.store.errors import Conflict, NotFound, OverLimit
from lowtide.store.uploads import TooLarge

router = APIRouter(prefix="/sessions", tags=["sessions"])

_CALL_PROBLEMS = problems(NotFound, Conflict, TooLarge, OverLimit)
_ANSWERS = _CALL_PROBLEMS | {202: {"model": Job, "description": "The job is queued or running."}}


@router.post("", status_code=201, responses=problems(Conflict, TooLarge))
def create_session(
    request: Request, response: Response, sessions: TenantSessions, new: NewSession | None = None
) -> SessionState:
    """Start an empty session."""
    state = sessions.create(new or NewSession())
    response.headers["Location"] = f"{request.base_url}v1/sessions/{state.id}"
    return state


@router.get("")
def list_sessions(
    sessions: TenantSessions,
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
    cursor: Annotated[str | None, Query(description="The last page's `next_cursor`.")] = None,
) -> SessionPage:
    """The sessions that have not expired, newest first."""
    return sessions.page(limit, cursor)


@router.get("/{id}", responses=problems(NotFound))
def get_session(id: str, sessions: TenantSessions) -> SessionState:
    """A session, with its log of operators."""
    return sessions.get(id)


@router.delete("/{id}", status_code=204, responses=problems(NotFound, Conflict))
def delete_session(id: str, sessions: TenantSessions) -> None:
    """Remove a session and its memoised values. Its jobs stay."""
    sessions.delete(id)


@router.post("/{id}/evaluate", responses=_ANSWERS)
async def evaluate_in_session(
    id: str,
    work: EvaluateRequest,
    sessions: TenantSessions,
    jobs: TenantJobs,
    waiter: Waiter,
    idempotency_key: IdempotencyKey = None,
) -> Job:
    """Insert operators, set variables and fetch values. `result.ran` says which nodes ran."""
    call, options = Call(steps=work.steps), EvaluateOptions(record=work.record, fetch=work.fetch)
    job_id = await run_in_threadpool(
        sessions.call, id, call, "evaluate", options, work.inputs_id, idempotency_key
    )
    return await waiter.answered(await run_in_threadpool(jobs.get, job_id))


@router.post("/{id}/export", responses=_ANSWERS)
async def export_session(
    id: str,
    work: ExportRequest,
    sessions: TenantSessions,
    jobs: TenantJobs,
    waiter: Waiter,
    idempotency_key: IdempotencyKey = None,
) -> Job:
    """Write what the outputs need as the artifact `model.onnx`."""
    call = Call(export=work.outputs)
    job_id = await run_in_threadpool(
        sessions.call, id, call, "evaluate", EvaluateOptions(), idempotency_key=idempotency_key
    )
    return await waiter.answered(await run_in_threadpool(jobs.get, job_id))


@router.post("/{id}/optimize", status_code=202, responses=SUBMIT_RESPONSES | _CALL_PROBLEMS)
async def optimize_session(
    id: str,
    work: OptimizeRequest,
    sessions: TenantSessions,
    jobs: TenantJobs,
    waiter: Waiter,
    idempotency_key: IdempotencyKey = None,
) -> Job:
    """Optimize the export, with the variables' present contents as its sample."""
    call = Call(export=work.outputs)
    job_id = await run_in_threadpool(
        sessions.call, id, call, "optimize", work.options, idempotency_key=idempotency_key
    )
    return await waiter.submitted(await run_in_threadpool(jobs.get, job_id))
