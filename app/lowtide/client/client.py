"""Submits a graph to a server, waits for its job and fetches what it made."""

import os
from pathlib import Path
from time import sleep
from typing import Any, Self
from urllib.parse import quote

import httpx
from pydantic import ValidationError

from lowtide.contract.errors import BadOption, LowtideError, Problem
from lowtide.contract.jobs import Job
from lowtide.contract.options import Options

# Shorter than the minute after which proxies commonly drop a silent connection.
_HOLD_SECONDS = 30
_TIMEOUT = httpx.Timeout(2 * _HOLD_SECONDS, connect=10)
_HOLD = {"Prefer": f"wait={_HOLD_SECONDS}"}
_PAUSE_SECONDS = 0.2
_MOST_RETRIES = 30
_MOST_RETRY_SECONDS = 10


class ServiceError(LowtideError):
    """A request or its job failed. `problem()` is the server's account, where it gave one."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._problem = problem

    def __str__(self) -> str:
        return self._problem.detail

    def problem(self) -> Problem:
        return self._problem


class Client:
    """A connection to the server at `url`.

    `api_key`, or else the variable LOWTIDE_API_KEY, is sent as a bearer token.
    """

    def __init__(self, url: str, *, api_key: str | None = None) -> None:
        self._http = httpx.Client(
            base_url=_address(url), headers=_credentials(api_key), timeout=_TIMEOUT
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def submit(self, graph: Path, options: Options | None = None) -> Job:
        """Upload a graph and start optimizing it."""
        form = {"options": (options or Options()).model_dump_json(exclude_unset=True)}
        with graph.open("rb") as file:
            return self._job("POST", "/v1/optimize", data=form, files={"graph": (graph.name, file)})

    def wait(self, job: Job) -> Job:
        """The job once it has succeeded. Raises `ServiceError` if it ends otherwise."""
        while not job.finished:
            sleep(_PAUSE_SECONDS)  # A proxy may drop the request to hold the reply.
            job = self._job("GET", _path(job), headers=_HOLD)
        if job.status != "succeeded":
            detail = f"Job {job.id} was {job.status}. Submit it again."
            raise ServiceError(job.error or _problem("conflict", 409, detail))
        return job

    def artifact(self, job: Job, name: str) -> bytes:
        """One of the job's files, such as `plan.json`."""
        # Not the URL that the job lists: the key goes only to the address that the caller gave.
        return self._request("GET", f"{_path(job)}/artifacts/{quote(name, safe='')}").content

    def _job(self, method: str, path: str, **request: Any) -> Job:
        response = self._request(method, path, **request)
        try:
            return Job.model_validate_json(response.content)
        except ValidationError:
            raise self._not_understood(response) from None

    def _request(self, method: str, path: str, **request: Any) -> httpx.Response:
        try:
            response = self._send_patiently(method, path, **request)
        except httpx.RequestError as error:
            detail = (
                f"The server at {self._host} did not answer ({error}). "
                "Check the address, and that `lowtide serve` is running there."
            )
            raise ServiceError(_problem("unavailable", 503, detail)) from error
        if response.is_success:
            return response
        try:
            problem = Problem.model_validate_json(response.content)
        except ValidationError:
            raise self._not_understood(response) from None
        raise ServiceError(problem)

    def _send_patiently(self, method: str, path: str, **request: Any) -> httpx.Response:
        """Obeys Retry-After. A write is repeated only after a 429, which says it had no effect."""
        for _ in range(_MOST_RETRIES):
            response = self._http.request(method, path, **request)
            pause = response.headers.get("retry-after", "")
            if not (pause.isdecimal() and (method == "GET" or response.status_code == 429)):
                break
            sleep(min(int(pause), _MOST_RETRY_SECONDS))
        return response

    def _not_understood(self, response: httpx.Response) -> ServiceError:
        detail = (
            f"The server at {self._host} answered {response.status_code}, but not as lowtide does. "
            "Check the address, and that both ends run the same version."
        )
        return ServiceError(_problem("bad-gateway", 502, detail))

    @property
    def _host(self) -> str:
        return self._http.base_url.netloc.decode()


def _address(url: str) -> httpx.URL:
    fault = BadOption(f"{url!r} is no server's address. Write it as in http://127.0.0.1:8000.")
    try:
        address = httpx.URL(url)
    except httpx.InvalidURL:
        raise fault from None
    if address.scheme not in ("http", "https") or not address.host:
        raise fault
    return address


def _credentials(api_key: str | None) -> dict[str, str]:
    if not (key := (os.environ.get("LOWTIDE_API_KEY", "") if api_key is None else api_key).strip()):
        return {}
    if not (key.isascii() and key.isprintable()):
        raise BadOption("The API key has characters that no key has. Copy it again.")
    return {"Authorization": f"Bearer {key}"}


def _path(job: Job) -> str:
    return f"/v1/jobs/{quote(job.id, safe='')}"


def _problem(code: str, status: int, detail: str) -> Problem:
    title = httpx.codes.get_reason_phrase(status)
    return Problem(type=f"urn:lowtide:{code}", title=title, status=status, detail=detail)
