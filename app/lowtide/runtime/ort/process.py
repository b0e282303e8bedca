"""The parent's end of a child: start it, ask it, watch it and stop it."""

import json
import math
import os
import selectors
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from lowtide.runtime.ort.failures import RunFailed, TooLarge, died, reported
from lowtide.runtime.ort.room import job_memory_bytes, job_resident_bytes

WATCH_SECONDS = 0.05
RESERVE_BYTES = 128 << 20
"""A child that leaves the machine less than this is stopped before everything else stalls."""

JOB_SHARE = 0.9
"""Of the job's memory limit. Stopping the child here keeps a worker from stopping the job."""


class ChildProcess:
    """`folder` is for the files that requests and replies refer to, and goes with the child."""

    def __init__(self, timeout_seconds: float) -> None:
        self._timeout_seconds = timeout_seconds
        self._job_bytes = job_memory_bytes()
        with ExitStack() as stack:
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="lowtide-")))
            self._log = self.folder / "log"
            self._process = self._start()
            stack.callback(self._stop)
            assert self._process.stdin
            assert self._process.stdout
            self._requests, self._replies = self._process.stdin, self._process.stdout
            self._selector = stack.enter_context(selectors.DefaultSelector())
            self._selector.register(self._replies, selectors.EVENT_READ)
            self._resources = stack.pop_all()

    def ask(self, request: str, *, within: float = math.inf, **arguments: Any) -> Any:
        """The child survives an error that it reports itself, and no other."""
        self.require_running()
        try:
            self._send(json.dumps({"request": request, "arguments": arguments}))
            reply = json.loads(self._receive(min(within, self._timeout_seconds)))
        except BaseException:
            self.close()
            raise
        if "error" in reply:
            raise reported(reply["error"], reply["message"])
        return reply["result"]

    @property
    def is_running(self) -> bool:
        return not self._replies.closed

    def require_running(self) -> None:
        if not self.is_running:
            raise RunFailed("The onnxruntime session has ended.")

    def close(self) -> None:
        self._resources.close()

    def _start(self) -> subprocess.Popen[bytes]:
        with self._log.open("wb") as log, _interrupts_blocked():
            return subprocess.Popen(
                [sys.executable, "-P", "-m", "lowtide.runtime.ort.child", self.folder],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=_environment(),
            )

    def _stop(self) -> None:
        with suppress(BrokenPipeError), self._process:
            self._process.kill()
        self._process.wait()

    def _send(self, line: str) -> None:
        with suppress(BrokenPipeError):  # `_receive` finds out why the child is gone.
            self._requests.write(f"{line}\n".encode())
            self._requests.flush()

    def _receive(self, timeout_seconds: float) -> bytes:
        deadline = time.monotonic() + timeout_seconds
        while not self._selector.select(WATCH_SECONDS):
            if time.monotonic() > deadline:
                raise TooLarge(f"onnxruntime did not finish in {timeout_seconds:.3g} s.")
            if self._starves_the_machine():
                raise TooLarge("onnxruntime needed more memory than this machine has.")
            if self._job_bytes and job_resident_bytes() > JOB_SHARE * self._job_bytes:
                raise TooLarge("onnxruntime needed more memory than the job may take.")
        line = self._replies.readline()
        if not line.endswith(b"\n"):
            raise died(self._process.wait(), self._log.read_text(errors="replace"))
        return line

    def _starves_the_machine(self) -> bool:
        if psutil.virtual_memory().available >= RESERVE_BYTES:
            return False
        with suppress(psutil.Error):
            return bool(psutil.Process(self._process.pid).memory_info().rss > 2 * RESERVE_BYTES)
        return False


@contextmanager
def _interrupts_blocked() -> Iterator[None]:
    """A child inherits the block. Ctrl-C goes to it too, but is for its parent to deal with."""
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)


def _environment() -> dict[str, str]:
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
        # numpy's idle BLAS threads spin at first, which would count as the model's CPU time.
        "OPENBLAS_NUM_THREADS": "1",
    }
