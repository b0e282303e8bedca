"""Every error leaves the API as an RFC 9457 problem document."""

import json
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from lowtide.contract.errors import BadInput, BadOption, LowtideError, Problem
from lowtide.store.redaction import redacted

_MEDIA_TYPE = "application/problem+json"
_HEADERS = {
    401: {"WWW-Authenticate": 'Bearer realm="lowtide"'},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "2"},
}
_MOST_FAULTS = 8
_ROUTING_DETAILS = {
    404: "Nothing is at {path}. The routes are listed at {root_path}/docs.",
    405: "{path} does not take {method}. The routes are listed at {root_path}/docs.",
}


class Relayed(LowtideError):
    """A problem that is already written, such as a failed job's, as a call's reply."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem.detail)
        self._problem = problem

    def problem(self) -> Problem:
        return self._problem


def problems(*errors: type[LowtideError]) -> dict[int | str, dict[str, Any]]:
    """The OpenAPI responses of a route that can raise these."""
    content = {_MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}

    def causes(status: int) -> str:
        return "\n\n".join(str(error.__doc__) for error in errors if error.status == status)

    return {e.status: {"description": causes(e.status), "content": content} for e in errors}


def error_response(error: LowtideError) -> Response:
    problem = error.problem()
    return _response(problem, _HEADERS.get(problem.status))


def answer_errors_with_problems(app: FastAPI) -> None:
    app.exception_handler(LowtideError)(_on_own_error)
    app.exception_handler(RequestValidationError)(_on_invalid_request)
    app.exception_handler(HTTPException)(_on_http_error)
    app.exception_handler(ClientDisconnect)(_on_disconnect)


async def _on_own_error(_: Request, error: LowtideError) -> Response:
    return error_response(error)


async def _on_invalid_request(_: Request, error: RequestValidationError) -> Response:
    faults = error.errors()[:_MOST_FAULTS]
    about_options = all(tuple(fault["loc"][:2]) == ("body", "options") for fault in faults)
    kind = BadOption if about_options else BadInput
    return _response(kind(" ".join(map(_sentence, faults))).problem())


async def _on_http_error(request: Request, error: HTTPException) -> Response:
    if isinstance(error.__cause__, LowtideError):
        return _response(error.__cause__.problem())
    title, detail = HTTPStatus(error.status_code).phrase.capitalize(), error.detail
    if template := _ROUTING_DETAILS.get(error.status_code):
        detail = template.format_map(request.scope)
    kind = f"urn:lowtide:{title.lower().replace(' ', '-')}"
    problem = Problem(type=kind, title=title, status=error.status_code, detail=detail)
    return _response(problem, error.headers)


async def _on_disconnect(_: Request, __: ClientDisconnect) -> Response:
    return _response(BadInput("The connection closed before the upload ended.").problem())


def _sentence(fault: Mapping[str, Any]) -> str:
    source, *path = fault["loc"]
    if fault["type"] == "json_invalid":
        return f"The body is not JSON: {fault['ctx']['error']}."
    if source == "body" and not path and fault["type"] != "value_error":
        return "The body must be one JSON object, sent with Content-Type: application/json."
    message = fault["msg"].removeprefix("Value error, ")
    place = f"{'.'.join(map(str, path))}: " if path else ""
    return f"{place}{message}{'' if message.endswith(('.', '?')) else '.'}"


def _response(problem: Problem, headers: Mapping[str, str] | None = None) -> Response:
    document = problem.model_dump() | {"detail": redacted(problem.detail)}
    # json.dumps escapes what UTF-8 can't hold, and a detail may quote anything that was sent.
    return Response(json.dumps(document), problem.status, headers, _MEDIA_TYPE)
