"""Gives each request an id, a line in the log and a place in the metrics, whatever its end."""

import logging
import re
import time
from uuid import uuid4

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lowtide.api.gate import METRICS_PATH, is_public
from lowtide.api.problems import error_response
from lowtide.contract.errors import LowtideError
from lowtide.store.monitoring.logs import logging_about
from lowtide.store.monitoring.metrics import REQUEST_SECONDS, REQUESTS
from lowtide.store.monitoring.tallies import Tallies
from lowtide.store.redaction import redacted

_REQUEST_ID = re.compile("[A-Za-z0-9._:=/+-]{1,128}")
_JOB_URL = re.compile("/v1/jobs/([0-9a-f]{32})")
_MOST_PATH_CHARACTERS = 256

log = logging.getLogger(__name__)


class _Reply:
    """Adds the request's id to the reply on its way out, and notes what it said."""

    def __init__(self, send: Send, request_id: str) -> None:
        self._send = send
        self._header = (b"x-request-id", request_id.encode())
        self.status: int | None = None
        self.location = ""

    async def __call__(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            message["headers"] = headers = [*message.get("headers", ()), self._header]
            self.status, self.location = message["status"], Headers(raw=headers).get("location", "")
        await self._send(message)


class Recorder:
    def __init__(self, app: ASGIApp, tallies: Tallies) -> None:
        self._app = app
        self._tallies = tallies

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request_id, started = _request_id(scope), time.perf_counter()
        path = scope["path"]  # Before a proxy's prefix is added to it.
        reply = _Reply(send, request_id)
        with logging_about(request_id=request_id):
            try:
                await self._app(scope, receive, reply)
            except Exception:
                # Unanswered, or cut short, the connection is closed by the server.
                log.exception("The request met a fault")
                if reply.status is None:
                    await error_response(_fault(request_id))(scope, receive, reply)
            finally:
                self._record(scope, path, reply, time.perf_counter() - started)

    def _record(self, scope: Scope, path: str, reply: _Reply, seconds: float) -> None:
        method, status = scope["method"], reply.status or 499
        if status < 400 and (is_public(path) or path == METRICS_PATH):
            return  # Probes would drown all else, and keep an idle database busy.
        operation = getattr(scope.get("route"), "name", "unrouted")
        REQUESTS.add(self._tallies, operation, str(status))
        REQUEST_SECONDS.observe(self._tallies, operation, seconds)
        job = _JOB_URL.search(reply.location or path)
        with logging_about(
            tenant=scope.get("state", {}).get("tenant"),
            job_id=job and job[1],
            operation=operation,
            status=status,
            seconds=round(seconds, 4),
        ):
            log.info("%s %s %d", method, redacted(path)[:_MOST_PATH_CHARACTERS], status)


def _request_id(scope: Scope) -> str:
    """The caller's own, if it is safe to repeat."""
    given = Headers(scope=scope).get("x-request-id", "")
    return given if _REQUEST_ID.fullmatch(given) and redacted(given) == given else uuid4().hex


def _fault(request_id: str) -> LowtideError:
    return LowtideError(
        "This is a fault in lowtide. Please report it, with the traceback that the API's log has "
        f"for the request {request_id}."
    )
