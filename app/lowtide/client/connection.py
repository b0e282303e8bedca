"""Requests to one server, each repeated until it has an answer.

Every request that the client makes is safe to repeat: an upload is known by its content, and a
submit carries an idempotency key.
"""

import os
import random
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from http import HTTPStatus
from math import inf
from time import monotonic
from typing import Any, TypeVar, cast

import httpx
from pydantic import BaseModel, ValidationError
from tenacity import (
    RetryCallState,
    Retrying,
    retry_if_exception_type,
    stop_before_delay,
    wait_exponential,
)

from lowtide.client.errors import error_of, failure
from lowtide.contract.errors import BadOption, LowtideError, Problem
from lowtide.contract.progress import OnProgress, Progress
from lowtide.contract.version import VERSION

TRANSIENT_STATUSES = frozenset({408, 429, 502, 503, 504})
PATIENCE_SECONDS = 60.0
"""How long a server that has answered before may stay away: enough for a restart."""

_UNKNOWN_SERVER_SECONDS = 1.0
_BACKOFF_SECONDS = wait_exponential(multiplier=0.1, max=4)
_JITTER = random.Random()  # tenacity's draws from `random`, which the caller may have seeded.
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

        def is_out_of_patience(state: RetryCallState) -> bool:
            if state.attempt_number == 1:
                state.start_time = monotonic()  # An upload may have taken long before it failed.
            # An address that has never answered as lowtide does is most likely a wrong one.
            most_seconds = inf if self._has_answered else _UNKNOWN_SERVER_SECONDS
            return stop_before_delay(min(patience_seconds, most_seconds))(state)

        def announce(state: RetryCallState) -> None:
            if on_progress and self._has_answered and state.attempt_number == 1:
                message = f"Trying again. {_failure_in(state).error}"
                on_progress(Progress(stage="retry", message=message))

        retrying = Retrying(
            retry=retry_if_exception_type(_TransientError),
            wait=_pause_seconds,
            stop=is_out_of_patience,
            before_sleep=announce,
            reraise=True,
        )
        try:
            return retrying(lambda: self._attempt(read, method, route, request))
        except _TransientError as transient:
            raise transient.error from transient.__cause__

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
            transient = _TransientError(error, reply.headers.get("retry-after", ""))
            self._has_answered |= transient.asked_seconds > 0
            raise transient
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


def _failure_in(state: RetryCallState) -> _TransientError:
    return cast(_TransientError, state.outcome and state.outcome.exception())


def _pause_seconds(state: RetryCallState) -> float:
    """Jittered, so that the clients of a restarted server do not all come back at once."""
    return max(_failure_in(state).asked_seconds, _BACKOFF_SECONDS(state) * _JITTER.uniform(0.5, 1))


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
