"""`lowtide serve` as a user starts it, and graphs to send to it."""

import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import httpx
import onnx.parser
import psutil

from lowtide.store.settings import Settings
from tests.store.servers import eventually, frozen

WAIT = {"prefer": "wait=240"}
BUFFERS = b"id,lower,upper,size\na,0,2,64\nb,1,3,32\nc,2,4,64\n"

_SEEDS = count(1000)


def endless_model():
    """Keeps a job running for as long as a test needs."""
    return onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 18]>
        endless (float[64] x) => (float[64] y) <int64 trips = {4000000000000000}, bool go = {1}> {
            y = Loop(trips, go, x) <
                body = step (int64 i, bool on, float[64] a) => (bool again, float[64] b) {
                    again = Identity(on)
                    b = Sin(a)
                }
            >
        }""").SerializeToString()


def embedded(folder, **more):
    return Settings(data_dir=folder, database_url=None, redis_url=None, blob_url=None, **more)


def environment(settings):
    outer = {name: value for name, value in os.environ.items() if not name.startswith("LOWTIDE_")}
    given = settings.model_dump(exclude_unset=True, exclude_none=True)
    return outer | {f"LOWTIDE_{name.upper()}": str(value) for name, value in given.items()}


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def is_at_work(process):
    """A job's process leads its group, and has a folder for its output."""
    with suppress(psutil.Error, OSError):
        return os.getpgid(process.pid) == process.pid and Path(process.cwd(), "output").exists()


def job_processes(owner):
    """Those under this process, spare or at work."""
    found = []
    for process in owner.children(recursive=True):
        with suppress(psutil.Error, OSError):
            is_leader = os.getpgid(process.pid) == process.pid
            if is_leader and Path(process.cwd()).name.startswith("lowtide-work-"):
                found.append(process)
    return found


@dataclass
class Service:
    process: psutil.Popen
    api: httpx.Client

    def optimize(self, graph, options="{}", headers=WAIT):
        form = {"graph": ("graph.bin", graph), "options": (None, options)}
        return self.api.post("/v1/optimize", files=form, headers=headers).raise_for_status().json()

    def job(self, job, headers=None):
        return self.api.get(f"/v1/jobs/{job['id']}", headers=headers).json()

    def start_endless_job(self):
        job = self.optimize(endless_model(), headers=None)
        self.job_process(job, attempt=1)
        return job

    def job_process(self, job, attempt):
        """The process of that attempt, once it has begun."""
        begun = {"attempts": attempt, "status": "running"}.items()
        eventually(lambda: begun <= (seen := self.job(job)).items() and seen["progress"])
        processes = self.worker().children(recursive=True)
        return next(p for p in processes if is_at_work(p))

    @contextmanager
    def held_job(self, worker):
        """A small job that is running, and can't end until the block does."""
        options = f'{{"seed": {next(_SEEDS)}}}'
        self.optimize(BUFFERS, '{"cache": false}')  # The worker is warm and idle after this.
        [spare] = eventually(lambda: _warm_spares(worker))
        with frozen(spare):
            job = self.optimize(BUFFERS, options, headers=None)
            eventually(lambda: is_at_work(spare))
            yield job

    def assert_succeeds(self, job, attempts):
        """With whole artifacts."""
        job = self.job(job, WAIT)
        assert (job["status"], job["attempts"]) == ("succeeded", attempts)
        assert self.api.get(job["artifacts"]["result.json"]).json() == job["result"]
        assert self.api.get(job["artifacts"]["plan.json"]).json()["arena_bytes"] == 96
        return job

    def worker(self):
        [worker] = self.process.children()
        return worker


def _warm_spares(worker):
    """A spare sleeps only once it has told its worker that it is ready."""
    with suppress(psutil.Error):
        processes = job_processes(worker)
        idle = [not is_at_work(p) and p.status() == psutil.STATUS_SLEEPING for p in processes]
        return idle == [True] and processes


@contextmanager
def worker(settings, **keywords):
    command = [sys.executable, "-m", "lowtide", "worker"]
    with psutil.Popen(command, env=environment(settings), **keywords) as process:
        try:
            yield process
        finally:
            _stop_at_once(process)


@contextmanager
def serve(settings, *flags, log=None):
    command = [sys.executable, "-m", "lowtide", "serve", "--port", "0", *flags]
    keywords = {"env": environment(settings), "stdout": subprocess.PIPE, "text": True}
    with psutil.Popen(command, stderr=log, **keywords) as process:
        try:
            [url] = re.findall(r"http://127\.0\.0\.1:\d+", process.stdout.readline())
            with httpx.Client(base_url=url, timeout=300, trust_env=False) as api:
                yield Service(process, api)
        finally:
            _stop_at_once(process)


def _stop_at_once(process):
    """SIGINT alone would not do: started in the background, a process ignores it at first."""
    if process.poll() is None:
        process.send_signal(signal.SIGINT)
        process.terminate()
