"""A client that sends one small job, waits for it, and checks what comes back."""

import csv
import io
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations
from typing import Any, Literal

import httpx

_ARTIFACTS = ("result.json", "plan.json", "plan.csv", "report.html")

Outcome = Literal["whole", "lost", "failed", "damaged"]


@dataclass(frozen=True)
class LoadClient:
    api: httpx.Client
    deadline: float

    def run_job(self, number: int) -> Outcome:
        """Each job has a graph of its own, so none is answered from a cache or with another's."""
        sizes = {f"a{number}": 64 + number, "b": 32, "c": 64}
        rows = (f"{name},{at},{at + 2},{size}\n" for at, (name, size) in enumerate(sizes.items()))
        form = {"graph": ("buffers.csv", "id,lower,upper,size\n" + "".join(rows))}
        key = {"idempotency-key": f"job-{number}"}
        try:
            job = self._ask("POST", "/v1/optimize", files=form, headers=key).json()
            while job["status"] in ("queued", "running"):
                job = self._ask("GET", f"/v1/jobs/{job['id']}", headers={"prefer": "wait=5"}).json()
        except (httpx.HTTPError, TimeoutError):
            return "lost"
        if job["status"] != "succeeded":
            return "failed"
        with suppress(httpx.HTTPError, TimeoutError, ValueError, KeyError):
            if self._is_whole(job, sizes):
                return "whole"
        return "damaged"

    def _is_whole(self, job: dict[str, Any], sizes: dict[str, int]) -> bool:
        files = {name: self._ask("GET", job["artifacts"][name]) for name in _ARTIFACTS}
        placed = files["plan.json"].json()["buffers"]
        listed = csv.DictReader(io.StringIO(files["plan.csv"].text))
        return (
            files["result.json"].json() == job["result"]
            and files["report.html"].text.rstrip().endswith("</html>")
            and {buffer["id"]: buffer["size"] for buffer in placed} == sizes
            and [int(row["offset"]) for row in listed] == [buffer["offset"] for buffer in placed]
            and not any(_overlap(a, b) for a, b in combinations(placed, 2))
        )

    def _ask(self, method: str, url: str, **keywords: Any) -> httpx.Response:
        while time.monotonic() < self.deadline:
            # The server may close an idle connection just as it is used again.
            with suppress(httpx.RemoteProtocolError, httpx.ReadError):
                reply = self.api.request(method, url, timeout=60, **keywords)
                if reply.status_code not in (429, 503):
                    return reply.raise_for_status()
                time.sleep(float(reply.headers["retry-after"]))
        raise TimeoutError


def _overlap(a: dict[str, int], b: dict[str, int]) -> bool:
    together = a["lower"] < b["upper"] and b["lower"] < a["upper"]
    return together and max(a["offset"], b["offset"]) < min(p["offset"] + p["size"] for p in (a, b))
