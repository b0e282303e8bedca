"""A request's body is one small JSON document, unless its route asks to stream it."""

from dataclasses import dataclass

from fastapi import Request
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lowtide.contract import limits
from lowtide.contract.documents import parse_json
from lowtide.contract.errors import BadInput
from lowtide.contract.quantities import format_bytes
from lowtide.store.errors import TooLarge

_STREAMED = "lowtide.streamed"


@dataclass(frozen=True)
class BoundedBodies:
    """Stops reading at the limit, with or without a Content-Length, before anything is parsed."""

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_read = False

        async def bounded() -> Message:
            nonlocal is_read
            if is_read or scope["state"].get(_STREAMED) or scope["method"] in ("GET", "HEAD"):
                return await receive()
            is_read = True
            try:
                return await _whole_body(Headers(scope=scope), receive)
            except BadInput as error:
                # FastAPI lets no other kind of error out of reading a body.
                raise HTTPException(error.status) from error

        scope.setdefault("state", {})
        await self.app(scope, bounded if scope["type"] == "http" else receive, send)


def stream_body(request: Request) -> None:
    """The route then bounds the body itself."""
    request.scope.setdefault("state", {})[_STREAMED] = True


async def _whole_body(headers: Headers, receive: Receive) -> Message:
    _check_size(int(headers.get("content-length", 0)))
    body = bytearray()
    while (message := await receive())["type"] == "http.request":
        body += message.get("body", b"")
        _check_size(len(body))
        if not message.get("more_body"):
            if body and "json" in headers.get("content-type", "").lower():
                _check_json(bytes(body))
            return {"type": "http.request", "body": bytes(body)}
    return message


def _check_size(size_bytes: int) -> None:
    if size_bytes > limits.MOST_JSON_BODY_BYTES:
        raise TooLarge(
            f"The body is larger than the limit of {format_bytes(limits.MOST_JSON_BODY_BYTES)}. "
            "Send large arrays to POST /v1/tensors, and give their inputs_id."
        )


def _check_json(body: bytes) -> None:
    try:
        parse_json(body)
    except ValueError as error:
        raise BadInput(f"The body is not JSON that lowtide reads: {error}. Correct it.") from None
