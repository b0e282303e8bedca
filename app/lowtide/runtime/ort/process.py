"""The parent's end of a child: start it, ask it, watch it and stop it."""

import json
import math
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import wait
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil

from lowtide.contract.runtime import NoRuntime, runtime_version
from lowtide.runtime.ort import wire
from lowtide.runtime.ort.failures import RunFailed, TooLarge, died, reported
from lowtide.runtime.ort.room import job_memory_bytes, job_resident_bytes

WATCH_SECONDS = 0.05
SAMPLE_SECONDS = 0.002
RESERVE_BYTES = 128 << 20
"""A child that leaves the machine less than this is stopped before everything else stalls."""

JOB_SHARE = 0.9
"""Of the job's memory limit. Stopping the child here keeps a worker from stopping the job."""


class ChildProcess:
    """Arguments and results cross as `wire` has them, in a folder that goes with the child."""

    def __init__(self, timeout_seconds: float) -> None:
        self._timeout_seconds, self._version = timeout_seconds, runtime_version()
        self._job_bytes = job_memory_bytes()
        with ExitStack() as stack:
            self._folder = Path(stack.enter_context(TemporaryDirectory(prefix="lowtide-")))
            self._log = self._folder / "log"
            self._process = self._start()
            stack.callback(self._stop)
            assert self._process.stdin
            assert self._process.stdout
            self._requests, self._replies = self._process.stdin, self._process.stdout
            self._resources = stack.pop_all()

    def ask(
        self, request: str, *, within: float = math.inf, mapped: bool = False, **arguments: Any
    ) -> Any:
        """The child survives an error that it reports itself, and no other."""
        if not self.is_running:
            raise RunFailed("The onnxruntime session has ended.")
        sent = wire.encode(arguments, self._folder)
        try:
            self._send(json.dumps({"request": request, "arguments": sent}))
            reply = json.loads(self._receive(min(within, self._timeout_seconds)))
        except BaseException:
            self.close()
            raise
        if reply.get("error") == "ImportError":
            self.close()
            raise NoRuntime(
                f"onnxruntime {self._version} is installed, but can't be imported: "
                f"{reply['message'].strip().rstrip('.')}. Mend or reinstall it, until "
                "`python -c 'import onnxruntime'` works."
            )
        if "error" in reply:
            raise reported(reply["error"], reply["message"])
        return wire.decode(reply["result"], mapped=mapped)

    @contextmanager
    def private_peak(self) -> Iterator[Callable[[], int]]:
        """The kernel keeps no high-water mark of private memory, so it is sampled from outside."""
        process, done, peak_bytes = psutil.Process(self._process.pid), threading.Event(), 0

        def sample() -> None:
            nonlocal peak_bytes
            with suppress(psutil.Error):
                while True:
                    is_last = done.wait(SAMPLE_SECONDS)
                    memory = process.memory_info()
                    peak_bytes = max(peak_bytes, memory.rss - getattr(memory, "shared", 0))
                    if is_last:
                        return

        (sampler := threading.Thread(target=sample)).start()
        try:
            yield lambda: peak_bytes
        finally:
            done.set()
            sampler.join()

    @property
    def is_running(self) -> bool:
        return not self._replies.closed

    def close(self) -> None:
        self._resources.close()

    def _start(self) -> subprocess.Popen[bytes]:
        with self._log.open("wb") as log, _interrupts_blocked():
            return subprocess.Popen(
                [sys.executable, "-P", "-m", "lowtide.runtime.ort.child", self._folder],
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
        while not wait([self._replies.fileno()], WATCH_SECONDS):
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


class SharedChild:
    """Serves many models, one at a time. It starts on first use, and after `close` or a crash."""

    def __init__(self, timeout_seconds: float) -> None:
        self._timeout_seconds, self._pid = timeout_seconds, os.getpid()
        self._lock = threading.Lock()
        self._child: ChildProcess | None = None

    def ask(self, request: str, **arguments: Any) -> Any:
        with self._lock:
            if self._child is None or not self._child.is_running:
                self._child = ChildProcess(self._timeout_seconds)
            return self._child.ask(request, **arguments)

    def close(self) -> None:
        """A forked process leaves its parent's child alone."""
        if self._child and os.getpid() == self._pid:
            self._child.close()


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
