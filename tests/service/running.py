"""`lowtide serve` as a user starts it, and graphs to send to it."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import onnx.parser
import psutil

from tests.store.servers import eventually

WAIT = {"prefer": "wait=240"}
BUFFERS = b"id,lower,upper,size\na,0,2,64\nb,1,3,32\nc,2,4,64\n"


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

    def worker(self):
        [worker] = self.process.children()
        return worker


@contextmanager
def serve(settings, *flags):
    command = [sys.executable, "-m", "lowtide", "serve", "--port", "0", *flags]
    keywords = {"env": environment(settings), "stdout": subprocess.PIPE, "text": True}
    with psutil.Popen(command, **keywords) as process:
        try:
            [url] = re.findall(r"http://127\.0\.0\.1:\d+", process.stdout.readline())
            with httpx.Client(base_url=url, timeout=300, trust_env=False) as api:
                yield Service(process, api)
        finally:
            if process.poll() is None:
                process.terminate()
