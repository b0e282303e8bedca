"""The worker's handle on one job's process, its process group and its folder."""

import os
import queue
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil
from pydantic import ValidationError

from lowtide.contract.errors import LowtideError
from lowtide_workers.groups import kill_group
from lowtide_workers.messages import MESSAGE, Ended, Message, Task, Warm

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


class Nursery:
    """Where a worker's job processes come from. It must be closed."""

    def __init__(self, memory_bytes: int) -> None:
        self._environment = job_environment(os.environ) | {"LOWTIDE_JOB_MEMORY": str(memory_bytes)}
        self._start()

    def spawn(self) -> "JobProcess":
        if self._process.poll() is not None:
            self.close()
            self._start()
        folder = Path(tempfile.mkdtemp(prefix="lowtide-job-"))
        (ours, theirs), (watched, held) = socket.socketpair(), os.pipe()
        # If the nursery has just died, the job's channel closes, which counts as its death.
        with theirs, suppress(OSError):
            socket.send_fds(self._requests, [os.fsencode(folder)], [theirs.fileno(), watched])
        os.close(watched)
        return JobProcess(folder, ours, held)

    def close(self) -> None:
        self._requests.close()
        self._process.kill()
        self._process.wait()

    def _start(self) -> None:
        self._requests, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "lowtide_workers.nursery"],
                stdin=theirs,
                stdout=sys.stderr,
                env=self._environment,
                start_new_session=True,
            )


class JobProcess:
    """Takes one task, and must be closed."""

    def __init__(self, folder: Path, channel: socket.socket, lifeline: int) -> None:
        self.folder = folder
        self._channel, self._lifeline = channel, lifeline
        self._pid: int | None = None
        self._ended = False
        self._messages: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    @property
    def died_while_spare(self) -> bool:
        return self._pid is not None and self._ended

    def settled(self, wait_seconds: float) -> bool:
        """Whether warming up is over. If that killed it, the next job's error will say so."""
        with suppress(Crashed):
            if self._pid is None:
                self.receive(wait_seconds)
        return self._pid is not None or self._ended

    def send(self, task: Task) -> None:
        self.answer(task.model_dump_json().encode())

    def answer(self, line: bytes) -> None:
        with suppress(OSError):
            self._channel.sendall(line + b"\n")

    def receive(self, wait_seconds: float) -> Message | None:
        try:
            message = self._messages.get(timeout=wait_seconds)
        except queue.Empty:
            return None
        if isinstance(message, Ended):
            self._messages.put(message)
            raise Crashed(_cause(message.exit_status))
        return message

    def resident_bytes(self) -> int:
        total = 0
        for process in self._family():
            with suppress(psutil.Error):
                total += process.memory_info().rss
        return total

    def close(self) -> None:
        if self._pid is not None and not self._ended:
            kill_group(self._pid)
        os.close(self._lifeline)
        with suppress(OSError):
            self._channel.shutdown(socket.SHUT_RDWR)
        self._reader.join()
        self._channel.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _read(self) -> None:
        ended = Ended(exit_status=None)
        with suppress(OSError), self._channel.makefile("rb") as lines:
            for line in lines:
                # A process that is killed may leave half a line.
                with suppress(ValidationError):
                    if isinstance(message := MESSAGE.validate_json(line), Ended):
                        ended = message
                        break
                    if isinstance(message, Warm) and self._pid is None:
                        self._pid = message.pid
                    self._messages.put(message)
        self._ended = True
        self._messages.put(ended)

    def _family(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            if self._pid is not None and not self._ended:
                leader = psutil.Process(self._pid)
                return [leader, *leader.children(recursive=True)]
        return []


def _cause(status: int | None) -> str:
    if status is None:
        return "the process that started it"
    return f"signal {-status}" if status < 0 else f"exit status {status}"


def job_environment(environment: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in environment.items()
        if name in _INHERITED_NAMES or name.startswith(_INHERITED_PREFIXES)
    }
