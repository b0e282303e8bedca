"""The worker's handle on one job's process, its process group and its folder."""

import os
import queue
import select
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress

from pydantic import ValidationError

from lowtide.contract.errors import LowtideError
from lowtide_workers.folders import JobFolder
from lowtide_workers.limits import Limits, kill_group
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
_KILLED_TOGETHER_SECONDS = 1.0
"""A supervisor that dies this soon after its job was killed along with it."""


class Crashed(LowtideError):
    """The job's process ended without an answer."""

    code = "crashed"
    title = "The job's process died"


class Orphaned(Exception):
    """The job's process lost its supervisor or its fork server, through no fault of its own."""


class ForkServer:
    """Where a worker's job processes come from. It must be closed."""

    def __init__(self, memory_bytes: int) -> None:
        self._environment = job_environment(os.environ) | {"LOWTIDE_JOB_MEMORY": str(memory_bytes)}
        self._start()

    def spawn(self) -> "JobProcess":
        if self._process.poll() is not None:
            self.close()
            self._start()
        folder = JobFolder()
        (ours, theirs), (watched, held) = socket.socketpair(), socket.socketpair()
        # If the fork server has just died, the job's channel closes, and it is an orphan.
        with theirs, watched, suppress(OSError):
            descriptors = [theirs.fileno(), watched.fileno()]
            socket.send_fds(self._requests, [os.fsencode(folder.path)], descriptors)
        return JobProcess(folder, ours, held)

    def close(self) -> None:
        self._requests.close()
        self._process.kill()
        self._process.wait()

    def _start(self) -> None:
        self._requests, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "lowtide_workers.job.forkserver"],
                stdin=theirs.fileno(),
                stdout=sys.stderr,
                env=self._environment,
                start_new_session=True,
            )


class JobProcess:
    """Takes one task, and must be closed."""

    def __init__(self, folder: JobFolder, channel: socket.socket, lifeline: socket.socket) -> None:
        self.folder = folder
        self._channel, self._lifeline = channel, lifeline
        self.pid: int | None = None
        self._ended: Ended | None = None
        self._messages: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    @property
    def is_fit(self) -> bool:
        return self._ended is None and not self._supervisor_ends(0) and self.folder.path.is_dir()

    def is_warm(self, wait_seconds: float) -> bool:
        with suppress(Crashed, Orphaned):
            if self.pid is None:
                self.receive(wait_seconds)
        return self.pid is not None

    def start(self, task: Task, limits: Limits) -> None:
        with suppress(OSError):
            self._lifeline.sendall(limits.model_dump_json().encode())
        self.answer(task.model_dump_json().encode())

    def answer(self, line: bytes) -> None:
        with suppress(OSError):
            self._channel.sendall(line + b"\n")

    def receive(self, wait_seconds: float) -> Message | None:
        try:
            message = self._messages.get(timeout=wait_seconds)
        except queue.Empty:
            if self._supervisor_ends(0):
                raise Orphaned from None
            return None
        if not isinstance(message, Ended):
            return message
        self._messages.put(message)
        if (status := message.exit_status) is None or self._supervisor_ends(
            _KILLED_TOGETHER_SECONDS
        ):
            raise Orphaned
        raise Crashed(f"signal {-status}" if status < 0 else f"exit status {status}")

    def close(self) -> None:
        killed_by_supervisor = self._ended is not None and self._ended.exit_status is not None
        if self.pid is not None and not killed_by_supervisor:
            kill_group(self.pid)
        self._lifeline.close()
        with suppress(OSError):
            self._channel.shutdown(socket.SHUT_RDWR)
        self._reader.join()
        self._channel.close()
        self.folder.close()

    def _supervisor_ends(self, wait_seconds: float) -> bool:
        """It never writes to the lifeline, so all that can be read there is its end."""
        return bool(select.select([self._lifeline], [], [], wait_seconds)[0])

    def _read(self) -> None:
        ended = Ended(exit_status=None)
        with suppress(OSError), self._channel.makefile("rb") as lines:
            for line in lines:
                # A process that is killed may leave half a line.
                with suppress(ValidationError):
                    if isinstance(message := MESSAGE.validate_json(line), Ended):
                        ended = message
                        break
                    if isinstance(message, Warm) and self.pid is None:
                        self.pid = message.pid
                    self._messages.put(message)
        self._ended = ended
        self._messages.put(ended)


def job_environment(environment: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in environment.items()
        if name in _INHERITED_NAMES or name.startswith(_INHERITED_PREFIXES)
    }
