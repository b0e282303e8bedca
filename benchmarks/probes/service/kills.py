"""Many small jobs from many clients, while workers are killed at random."""

import os
import random
import subprocess
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, suppress
from pathlib import Path
from unittest import mock

import psutil
import psycopg

from benchmarks.probes.records import Figure
from benchmarks.probes.service.load_client import LoadClient, Outcome
from benchmarks.probes.service.servers import Fresh
from lowtide.store.queue.claims import LEASE_SECONDS
from lowtide.store.settings import Settings
from tests.service.running import is_gone, job_processes, serve, worker
from tests.store.servers import eventually, kill

_JOBS = 1000
_CLIENTS = 50
_WORKERS = 3
_JOBS_BETWEEN_KILLS = (10, 50)
"""Counted in jobs, or a slow machine would lose its workers faster than it can start them."""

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


class Fleet:
    """Workers that it started. They and their descendants are all that it kills."""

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


def kills(fresh: Fresh) -> Iterator[Figure]:
    settings = fresh().model_copy(update={"log_level": "error"})
    (scratch := settings.data_dir / "scratch").mkdir()
    with (
        mock.patch.dict(os.environ, TMPDIR=str(scratch)),
        serve(settings, "--workers", "0") as service,
        psycopg.connect(str(settings.database_url), autocommit=True) as database,
        ExitStack() as stack,
    ):
        database.execute(_AUDIT)
        fleet = Fleet(stack, settings, _WORKERS)
        outcomes = _storm(LoadClient(service.api, time.monotonic() + 300 + _JOBS), fleet)
        faults = {f"jobs {outcome}": n for outcome, n in outcomes.items() if outcome != "whole"}
        faults |= _leftovers(fleet, scratch) | _miscounts(database)
        recoveries = [LEASE_SECONDS + late for (late,) in database.execute(_RECOVERIES)]
    yield Figure("jobs that came back whole", outcomes["whole"], digits=0, at_least=_JOBS)
    yield Figure(
        f"slowest recovery from {fleet.kills} kills, s", max(recoveries, default=0), 1, at_most=15
    )
    yield from (Figure(name, n, digits=0, at_most=0) for name, n in faults.items() if n)


def _storm(client: LoadClient, fleet: Fleet) -> Counter[Outcome]:
    rng = random.Random(0)
    with ThreadPoolExecutor(_CLIENTS) as clients:
        outcomes = [clients.submit(client.run_job, number) for number in range(_JOBS)]
        next_kill = 1
        for ended, _ in enumerate(as_completed(outcomes), start=1):
            if ended == next_kill and time.monotonic() < client.deadline:
                time.sleep(rng.random() / 2)  # To any point in a job.
                fleet.kill_one(rng)
                next_kill += rng.randint(*_JOBS_BETWEEN_KILLS)
    return Counter(outcome.result() for outcome in outcomes)


def _leftovers(fleet: Fleet, scratch: Path) -> dict[str, int]:
    def folder_count() -> int:
        """A live worker keeps one folder, for its spare."""
        return max(0, len(list(scratch.glob("lowtide-*"))) - _WORKERS)

    def process_count() -> int:
        return sum(not is_gone(process) for process in fleet.bereaved)

    with suppress(AssertionError):
        eventually(lambda: folder_count() == process_count() == 0, seconds=60)
    return {"folders left behind": folder_count(), "processes left behind": process_count()}


def _miscounts(database: psycopg.Connection) -> dict[str, int]:
    queries = {
        "jobs that ended twice": _ENDED_TWICE,
        "results more than jobs": f"SELECT greatest(0, count(*) - {_JOBS}) FROM results",
        "deaths counted against jobs": "SELECT coalesce(sum(crashes), 0) FROM jobs",
    }
    return {name: int(n) for name, query in queries.items() for (n,) in database.execute(query)}
