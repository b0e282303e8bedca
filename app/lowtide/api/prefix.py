"""Behind a proxy that serves the API under a path, links and Swagger UI start with that path."""

import re
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from lowtide.api.problems import error_response
from lowtide.contract.errors import BadInput

# Swagger UI's page takes it unescaped, and two slashes at the start would name another host.
_PREFIX = re.compile(r"(/[\w.~%@:+=-]+)*", re.ASCII)


@dataclass(frozen=True)
class ForwardedPrefix:
    """Makes `X-Forwarded-Prefix`, the path that the proxy has cut off, ASGI's `root_path`.

    Anyone may send it: like `Host`, it changes only the links in the sender's own reply.
    """

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self.app
        if scope["type"] == "http":
            prefix = Headers(scope=scope).get("x-forwarded-prefix", "").rstrip("/")
            if _PREFIX.fullmatch(prefix):
                scope.update(root_path=prefix, path=prefix + scope["path"])
            else:
                answer = error_response(_no_path(prefix))
        await answer(scope, receive, send)


def _no_path(prefix: str) -> BadInput:
    return BadInput(
        f"X-Forwarded-Prefix is {prefix[:80]!r}, which is no plain path. Have the proxy send the "
        "one that it serves lowtide under, as in /tools/lowtide."
    )
