"""The worker's handle on one job's process, its process group and its folder."""

import os
import queue
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO

import psutil
from pydantic import ValidationError

from lowtide.contract.errors import LowtideError
from lowtide_workers.messages import MESSAGE, Message, Task, Warm

# A list of what may pass, since credentials come under more names than we could list.
_INHERITED_NAMES = {"HOME", "LANG", "PATH", "TZ", "XDG_CACHE_HOME"}
_INHERITED_PREFIXES = (
    "CUDA_",
    "CUPY_",
    "DYLD_",
    "LC_",
    "LD_",
    "NUMBA_",
    "OMP_",
    "OPENBLAS_",
    "PYTHON",
)


class Crashed(LowtideError):
    """The job's process ended without an answer."""

    code = "crashed"
    title = "The job's process died"


class JobProcess:
    """Starts warming up at once, takes one task, and must be closed."""

    def __init__(self, memory_bytes: int) -> None:
        self._limit = {"LOWTIDE_JOB_MEMORY": str(memory_bytes)}
        self.folder = Path(tempfile.mkdtemp(prefix="lowtide-job-"))
        self._warm = False
        self._messages: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._process = self._start("job", stdout=subprocess.PIPE)
        self._keeper = self._start("keeper", str(self._process.pid), str(self.folder))
        self._reader = threading.Thread(target=self._read, args=[self._process.stdout], daemon=True)
        self._reader.start()

    @property
    def died_while_spare(self) -> bool:
        return self._warm and self._process.poll() is not None

    def settled(self, wait_seconds: float) -> bool:
        """Whether warming up is over. If that killed it, the next job's error will say so."""
        try:
            self._warm = self._warm or isinstance(self.receive(wait_seconds), Warm)
        except Crashed:
            return True
        return self._warm

    def send(self, task: Task) -> None:
        self.answer(task.model_dump_json().encode())

    def answer(self, line: bytes) -> None:
        assert self._process.stdin is not None
        with suppress(BrokenPipeError):
            self._process.stdin.write(line + b"\n")
            self._process.stdin.flush()

    def receive(self, wait_seconds: float) -> Message | None:
        with suppress(queue.Empty):
            return self._messages.get(timeout=wait_seconds)
        if (status := self._process.poll()) is None:
            return None
        self._kill()
        self._reader.join(timeout=1)
        with suppress(queue.Empty):
            return self._messages.get_nowait()
        raise Crashed(f"signal {-status}" if status < 0 else f"exit status {status}")

    def resident_bytes(self) -> int:
        total = 0
        for process in self._family():
            with suppress(psutil.Error):
                total += process.memory_info().rss
        return total

    def close(self) -> None:
        self._kill()
        self._keeper.kill()
        for process in (self._process, self._keeper):
            process.wait()
            if process.stdin is not None:
                with suppress(BrokenPipeError):
                    process.stdin.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _start(
        self, program: str, *args: str, stdout: int | None = None
    ) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", f"lowtide_workers.{program}", *args],
            stdin=subprocess.PIPE,
            stdout=stdout,
            env=job_environment(os.environ, self.folder) | self._limit,
            start_new_session=True,
        )

    def _read(self, pipe: IO[bytes]) -> None:
        with pipe:
            for line in pipe:
                # A process that is killed may leave half a line.
                with suppress(ValidationError):
                    self._messages.put(MESSAGE.validate_json(line))

    def _family(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            if self._process.returncode is None:
                leader = psutil.Process(self._process.pid)
                return [leader, *leader.children(recursive=True)]
        return []

    def _kill(self) -> None:
        # macOS refuses a signal to a group that holds only dead processes.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)


def job_environment(environment: Mapping[str, str], folder: Path) -> dict[str, str]:
    inherited = {
        name: value
        for name, value in environment.items()
        if name in _INHERITED_NAMES or name.startswith(_INHERITED_PREFIXES)
    }
    return inherited | {"TMPDIR": str(folder)}
