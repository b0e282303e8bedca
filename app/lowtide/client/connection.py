"""Requests to one server, each repeated until it has an answer.

Every request that the client makes is safe to repeat: an upload is known by its content, and a
submit carries an idempotency key.
"""

import os
import random
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from http import HTTPStatus
from math import inf
from time import monotonic, sleep
from typing import Any, TypeVar

import httpx
from pydantic import BaseModel, ValidationError

from lowtide.client.errors import error_of, failure
from lowtide.contract.errors import BadOption, LowtideError, Problem
from lowtide.contract.progress import OnProgress, Progress
from lowtide.contract.version import VERSION

TRANSIENT_STATUSES = frozenset({408, 429, 502, 503, 504})
PATIENCE_SECONDS = 60.0
"""How long a server that has answered before may stay away: enough for a restart."""

_UNKNOWN_SERVER_SECONDS = 1.0
_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 4.0
_JITTER = random.Random()  # Not the module's own, whose sequence the caller may have seeded.
_TIMEOUT = httpx.Timeout(60, connect=5)
_LOOPBACK = frozenset({"localhost", "127.0.0.1", "::1"})
_MOST_PROBLEM_BYTES = 1 << 20

_Answer = TypeVar("_Answer")
_Model = TypeVar("_Model", bound=BaseModel)


class _TransientError(Exception):
    """A failure that is worth a retry."""

    def __init__(self, error: LowtideError, retry_after: str = "") -> None:
        self.error = error
        self.asked_seconds = int(retry_after) if retry_after.isdecimal() else 0


class Connection:
    def __init__(self, url: str, api_key: str | None) -> None:
        address = _address(url)
        self._host = address.netloc.decode()
        self._has_answered = False
        self._http = httpx.Client(
            base_url=address,
            headers={"User-Agent": f"lowtide/{VERSION}", **_credentials(api_key)},
            timeout=_TIMEOUT,
            # A proxy's loopback is not the caller's.
            trust_env=not (address.scheme == "http" and address.host in _LOOPBACK),
        )

    def close(self) -> None:
        self._http.close()

    def ask(self, model: type[_Model], method: str, route: str, **request: Any) -> _Model:
        return self.exchange(partial(self._parsed, model), method, route, **request)

    def exchange(
        self,
        read: Callable[[httpx.Response], _Answer],
        method: str,
        route: str,
        *,
        patience_seconds: float = PATIENCE_SECONDS,
        on_progress: OnProgress | None = None,
        **request: Any,
    ) -> _Answer:
        """What `read` makes of the reply. It is called afresh if the reply breaks off."""
        backoff, first_failure = _backoff_seconds(), None
        while True:
            try:
                return self._attempt(read, method, route, request)
            except _TransientError as transient:
                is_first, first_failure = first_failure is None, first_failure or monotonic()
                # An address that has never answered as lowtide does is most likely a wrong one.
                is_known = self._has_answered or transient.asked_seconds > 0
                most_seconds = min(patience_seconds, inf if is_known else _UNKNOWN_SERVER_SECONDS)
                pause_seconds = max(transient.asked_seconds, next(backoff))
                if monotonic() + pause_seconds > first_failure + most_seconds:
                    raise transient.error from transient.__cause__
                if on_progress and is_known and is_first:
                    on_progress(Progress(stage="retry", message=f"Trying again. {transient.error}"))
            sleep(pause_seconds)

    def stream(self, route: str, **request: Any) -> AbstractContextManager[httpx.Response]:
        """One attempt, whose reply is the caller's to judge."""
        return self._http.stream("GET", route, **request)

    def _attempt(
        self,
        read: Callable[[httpx.Response], _Answer],
        method: str,
        route: str,
        request: dict[str, Any],
    ) -> _Answer:
        try:
            with self._http.stream(method, route, **request) as reply:
                if reply.is_success:
                    return read(reply)
                error = self._error_in(reply)
        except httpx.RequestError as cause:
            raise _TransientError(self._unreachable(cause)) from cause
        if reply.status_code == HTTPStatus.UNAUTHORIZED:
            error.add_note("Put the key in LOWTIDE_API_KEY or, in Python, pass api_key=.")
        if reply.status_code in TRANSIENT_STATUSES:
            raise _TransientError(error, reply.headers.get("retry-after", ""))
        raise error

    def _parsed(self, model: type[_Model], reply: httpx.Response) -> _Model:
        try:
            answer = model.model_validate_json(reply.read())
        except ValidationError:
            raise self._foreign(reply) from None
        self._has_answered = True
        return answer

    def _error_in(self, reply: httpx.Response) -> LowtideError:
        try:
            problem = Problem.model_validate_json(next(reply.iter_bytes(_MOST_PROBLEM_BYTES), b""))
        except ValidationError:
            return self._foreign(reply)
        self._has_answered = True
        return error_of(problem)

    def _unreachable(self, cause: httpx.RequestError) -> LowtideError:
        reason = str(cause).rstrip(".") or type(cause).__name__
        return failure(
            HTTPStatus.SERVICE_UNAVAILABLE,
            f"The server at {self._host} did not answer ({reason}). "
            "Check the address, and that `lowtide serve` is running there.",
        )

    def _foreign(self, reply: httpx.Response) -> LowtideError:
        moved = (
            f" It redirects to {reply.headers['location']}." if reply.has_redirect_location else ""
        )
        return failure(
            HTTPStatus.BAD_GATEWAY,
            f"The server at {self._host} answered {reply.status_code}, but not as lowtide does."
            f"{moved} Check the address, and that both ends run the same version.",
        )


def _backoff_seconds() -> Iterator[float]:
    """Jittered, so that the clients of a restarted server do not all come back at once."""
    seconds = _FIRST_PAUSE_SECONDS
    while True:
        yield seconds * _JITTER.uniform(0.5, 1)
        seconds = min(2 * seconds, _LONGEST_PAUSE_SECONDS)


def _address(url: str) -> httpx.URL:
    fault = BadOption(f"{url!r} is no server's address. Write it as in http://127.0.0.1:8000.")
    try:
        address = httpx.URL(url.strip())
        address.host.encode("idna")
    except (httpx.InvalidURL, UnicodeError):
        raise fault from None
    usable = address.host and (address.port or 0) < 1 << 16 and not address.query
    if address.scheme not in ("http", "https") or not usable:
        raise fault
    return address


def _credentials(api_key: str | None) -> dict[str, str]:
    if not (key := (os.environ.get("LOWTIDE_API_KEY", "") if api_key is None else api_key).strip()):
        return {}
    if not (key.isascii() and key.isprintable()):
        raise BadOption("The API key has characters that no key has. Copy it again.")
    return {"Authorization": f"Bearer {key}"}
