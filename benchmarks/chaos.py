"""Many small jobs from many clients, on Postgres and Redis, while workers are killed at random.

    python benchmarks/chaos.py [--jobs 1000] [--clients 50] [--workers 3] [--seed 0]

Exits with 1 on a miss. Needs the `dev` extra, and the two servers' programs.
"""

import argparse
import csv
import io
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

import httpx
import psutil
import psycopg

sys.path.insert(0, str(Path(__file__).parents[1]))

from lowtide.store.queue.claims import LEASE_SECONDS
from lowtide.store.settings import Settings
from tests.service.running import is_gone, job_processes, serve, worker
from tests.store.servers import eventually, kill, postgres_server, redis_server

JOBS_BETWEEN_KILLS = (10, 50)
"""Counted in jobs, or a slow machine would lose its workers faster than it can start them."""
MOST_RECOVERY_SECONDS = 15
ARTIFACTS = {"result.json", "plan.json", "plan.csv", "report.html"}

# The database itself notes each change, so a second ending can't hide behind the first.
_AUDIT = """
    CREATE TABLE audit (job text, status text, at float8, lease_end float8);
    CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO audit VALUES (
            NEW.id, NEW.status, extract(epoch FROM clock_timestamp()), OLD.lease_expires_epoch);
        RETURN NULL;
    END $$;
    CREATE TRIGGER note AFTER UPDATE ON jobs FOR EACH ROW
        WHEN ((OLD.status, OLD.result_id) IS DISTINCT FROM (NEW.status, NEW.result_id))
        EXECUTE FUNCTION note()"""
_ENDED_TWICE = """
    SELECT count(DISTINCT first.job) FROM audit first JOIN audit later USING (job)
    WHERE first.status NOT IN ('queued', 'running') AND later.at > first.at"""
_RECOVERIES = """
    SELECT next_at - lease_end FROM (
        SELECT *, lead(at) OVER (PARTITION BY job ORDER BY at) AS next_at FROM audit) changes
    WHERE status = 'queued' AND next_at IS NOT NULL"""


@dataclass(frozen=True)
class Client:
    api: httpx.Client
    deadline: float

    def fate(self, number: int) -> str:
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
        files = {name: self._ask("GET", job["artifacts"][name]) for name in ARTIFACTS}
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


class Fleet:
    """Workers that this script started. They and their descendants are all that it kills."""

    def __init__(self, stack: ExitStack, settings: Settings, count: int) -> None:
        self._start = lambda: stack.enter_context(worker(settings, stdout=subprocess.DEVNULL))
        self._workers = [self._start() for _ in range(count)]
        self.bereaved: list[psutil.Process] = []
        self.kills = 0

    def kill_one(self, rng: random.Random) -> None:
        """Half of the time its whole tree goes with it, as when a container is killed."""
        started = [each for each in self._workers if job_processes(each)]
        self._workers.remove(victim := rng.choice(started or self._workers))
        family = victim.children(recursive=True)
        kill(*(family if rng.random() < 0.5 else []), victim)
        self._workers.append(self._start())
        self.bereaved += family
        self.kills += 1


def _overlap(a: dict[str, int], b: dict[str, int]) -> bool:
    together = a["lower"] < b["upper"] and b["lower"] < a["upper"]
    return together and max(a["offset"], b["offset"]) < min(p["offset"] + p["size"] for p in (a, b))


def _storm(client: Client, fleet: Fleet, arguments: argparse.Namespace) -> Counter[str]:
    rng = random.Random(arguments.seed)
    with ThreadPoolExecutor(arguments.clients) as clients:
        fates = [clients.submit(client.fate, number) for number in range(arguments.jobs)]
        next_kill = 1
        for ended, _ in enumerate(as_completed(fates), start=1):
            if ended == next_kill and time.monotonic() < client.deadline:
                time.sleep(rng.random() / 2)  # To any point in a job.
                fleet.kill_one(rng)
                next_kill += rng.randint(*JOBS_BETWEEN_KILLS)
    return Counter(fate.result() for fate in fates)


def _settle(fleet: Fleet, scratch: Path, spares: int) -> None:
    """A live worker keeps one folder, for its spare."""
    with suppress(AssertionError):
        eventually(lambda: len(_folders(scratch)) <= spares, seconds=30)
        eventually(lambda: all(map(is_gone, fleet.bereaved)), seconds=30)


def _folders(scratch: Path) -> list[Path]:
    return list(scratch.glob("lowtide-*"))


def _run(arguments: argparse.Namespace, folder: Path, stack: ExitStack) -> dict[str, int]:
    """Each kind of miss, and how many there were."""
    url = stack.enter_context(postgres_server())()
    redis_url = stack.enter_context(redis_server())
    (scratch := folder / "scratch").mkdir()
    os.environ["TMPDIR"] = str(scratch)
    settings = Settings(
        data_dir=folder, database_url=url, redis_url=redis_url, blob_url=None, log_level="error"
    )
    service = stack.enter_context(serve(settings, "--workers", "0"))
    database = stack.enter_context(psycopg.connect(url, autocommit=True))
    database.execute(_AUDIT)
    fleet, started = Fleet(stack, settings, arguments.workers), time.monotonic()
    fates = _storm(Client(service.api, started + 300 + arguments.jobs), fleet, arguments)
    seconds = time.monotonic() - started
    _settle(fleet, scratch, arguments.workers)

    def count(query: str) -> int:
        [(number,)] = database.execute(query)
        return int(number)

    recoveries = [LEASE_SECONDS + late for (late,) in database.execute(_RECOVERIES)]
    print(
        f"{fates['whole']} of {arguments.jobs} jobs came back whole in {seconds:.0f} s. Workers "
        f"were killed {fleet.kills} times, and jobs were queued again {len(recoveries)} times. "
        f"The slowest ran again {max(recoveries, default=0):.1f} s after its lease's last renewal."
    )
    return {
        "jobs lost": fates["lost"],
        "jobs failed": fates["failed"],
        "jobs with damaged artifacts": fates["damaged"],
        "jobs that ended twice": count(_ENDED_TWICE),
        "results more than jobs": max(0, count("SELECT count(*) FROM results") - arguments.jobs),
        "deaths counted against jobs": count("SELECT coalesce(sum(crashes), 0) FROM jobs"),
        f"recoveries over {MOST_RECOVERY_SECONDS} s": sum(
            recovery > MOST_RECOVERY_SECONDS for recovery in recoveries
        ),
        "processes left behind": sum(not is_gone(process) for process in fleet.bereaved),
        "folders left behind": max(0, len(_folders(scratch)) - arguments.workers),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"jobs": 1000, "clients": 50, "workers": 3, "seed": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        misses = _run(parser.parse_args(), Path(folder), stack)
    print("\n| miss | count |\n| --- | --: |")
    for name, count in misses.items():
        print(f"| {name} | {count} |")
    sys.exit(1 if any(misses.values()) else 0)


if __name__ == "__main__":
    main()
