"""/v1/sessions: eager evaluation. Each call is a job, so nothing here runs a graph."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from fastapi.concurrency import run_in_threadpool

from lowtide.api.dependencies import PageCursor, PageLimit, TenantJobs, TenantSessions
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
from lowtide.store.errors import Conflict, NotFound, OverLimit, StorageFull, TooLarge
from lowtide.store.sessions import SessionWork

router = APIRouter(prefix="/sessions", tags=["sessions"])

_CALL_PROBLEMS = problems(NotFound, Conflict, TooLarge, StorageFull, OverLimit)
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
    sessions: TenantSessions, limit: PageLimit = 50, cursor: PageCursor = None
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


@dataclass(frozen=True)
class _Calls:
    id: str
    sessions: TenantSessions
    jobs: TenantJobs
    idempotency_key: IdempotencyKey = None

    async def queue(self, work: SessionWork) -> Job:
        job_id = await run_in_threadpool(self.sessions.call, self.id, work, self.idempotency_key)
        return await run_in_threadpool(self.jobs.get, job_id)


Calls = Annotated[_Calls, Depends()]


@router.post("/{id}/evaluate", responses=_ANSWERS)
async def evaluate_in_session(body: EvaluateRequest, calls: Calls, waiter: Waiter) -> Job:
    """Insert operators, set variables and fetch values. `result.ran` says which nodes ran."""
    options = EvaluateOptions(record=body.record, fetch=body.fetch)
    work = SessionWork(Call(steps=body.steps), options=options, inputs_id=body.inputs_id)
    return await waiter.answered(await calls.queue(work))


@router.post("/{id}/export", responses=_ANSWERS)
async def export_session(body: ExportRequest, calls: Calls, waiter: Waiter) -> Job:
    """Write what the outputs need as the artifact `model.onnx`."""
    return await waiter.answered(await calls.queue(SessionWork(Call(export=body.outputs))))


@router.post("/{id}/optimize", status_code=202, responses=SUBMIT_RESPONSES | _CALL_PROBLEMS)
async def optimize_session(body: OptimizeRequest, calls: Calls, waiter: Waiter) -> Job:
    """Optimize the export, with the variables' present contents as its sample."""
    work = SessionWork(Call(export=body.outputs), "optimize", body.options)
    return await waiter.submitted(await calls.queue(work))
