"""Decides who is calling, before a request is routed or any of its body is read."""

import logging

from fastapi.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from lowtide.api.loopback import check_host, check_origin, is_local_host
from lowtide.api.problems import error_response
from lowtide.api.rates import RateLimiter
from lowtide.contract.errors import LowtideError
from lowtide.store.backends import Backends
from lowtide.store.errors import Forbidden, Unauthorized, Unavailable
from lowtide.store.keys import Caller, Keys
from lowtide.store.tables import DEFAULT_TENANT

STATIC_PATH = "/static-offline-docs"
PAGE_FILES_PATH = "/web"
METRICS_PATH = "/metrics"

_PUBLIC_PATHS = frozenset({"/", "/docs", "/openapi.json", "/health/live", "/health/ready"})
_PUBLIC_FOLDERS = (f"{STATIC_PATH}/", f"{PAGE_FILES_PATH}/")
_LOCAL_USER = Caller(DEFAULT_TENANT, operator=True)

log = logging.getLogger(__name__)


def is_public(path: str) -> bool:
    return path in _PUBLIC_PATHS or path.startswith(_PUBLIC_FOLDERS)


def refusal(*, has_key: bool) -> Unauthorized:
    return Unauthorized(
        "The API key is unknown or revoked. Ask the service's operator for another."
        if has_key
        else "This service asks for an API key. Send the header `Authorization: Bearer KEY`, "
        "with a key from `lowtide keys create TENANT`."
    )


class Gate:
    """Every path is closed unless it is public, so a new route needs no thought to be safe.

    A request costs one indexed query: for its key if the service is `guarded`, and otherwise for
    whether a first key has been made since the last request.
    """

    def __init__(self, app: ASGIApp, backends: Backends, guarded: bool) -> None:
        self._app = app
        self._keys = Keys(backends.database)
        self._rates = RateLimiter(backends.settings.max_request_rate)
        self._guarded = guarded

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self._app
        if scope["type"] == "http":
            try:
                await self._admit(scope)
            except Unavailable as error:
                # The cause names the database's host and user, and the caller may be anyone.
                log.warning("%s", error)
                answer = error_response(Unavailable("The database is unavailable. Try again."))
            except LowtideError as error:
                answer = error_response(error)
        await answer(scope, receive, send)

    async def _admit(self, scope: Scope) -> None:
        headers, path = Headers(scope=scope), scope["path"]
        if is_public(path):
            if not (self._guarded or is_local_host(headers)):
                await run_in_threadpool(self._check_public, headers)
            return
        caller = await run_in_threadpool(self._identify, scope["method"], headers)
        scope.setdefault("state", {}).update(tenant=caller.tenant, caller=caller)
        if path == METRICS_PATH:
            if not caller.operator:
                raise Forbidden(
                    "Metrics take an operator's key. Make one: lowtide keys create --operator"
                )
        elif caller.tenant is None:
            raise Forbidden("This key has no tenant, and only reads /metrics. Send a tenant's key.")
        else:
            self._rates.admit(caller.tenant)

    def _check_public(self, headers: Headers) -> None:
        if not self._asks_for_keys():
            check_host(headers)

    def _identify(self, method: str, headers: Headers) -> Caller:
        if not self._asks_for_keys():
            check_host(headers)
            check_origin(method, headers)
            return _LOCAL_USER
        scheme, _, key = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            raise refusal(has_key=False)
        if (caller := self._keys.holder(key.strip())) is None:
            raise refusal(has_key=True)
        return caller

    def _asks_for_keys(self) -> bool:
        if not self._guarded and self._keys.ever_made():
            self._guarded = True
        return self._guarded
