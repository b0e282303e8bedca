"""The parent of a job's process: holds it to its limits, says how it ended, and cleans up after it.

It is a process and not a thread of the job, because a job that is stuck in compiled code never lets
another thread run. The worker can't do this either, since it may be frozen or kept waiting.
"""

import fcntl
import math
import os
import select
import shutil
import signal
import sys
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import psutil

from lowtide.contract.errors import LowtideError
from lowtide.runtime.ort.room import machine_room_bytes
from lowtide_workers.job import main as job
from lowtide_workers.limits import Limits, kill_group
from lowtide_workers.messages import Ended, Message

_RECOUNT_SECONDS = 0.25

_IDLE_SECONDS = 0.25
_WATCH_SECONDS = 0.02
_MOST_MESSAGE_BYTES = 4096


class _Monitor:
    def __init__(self, pid: int, limits: Limits) -> None:
        self._leaders, self._limits = [psutil.Process(pid)], limits
        if limits.host_pid is not None:
            with suppress(psutil.Error):
                self._leaders.append(psutil.Process(limits.host_pid))
        self._started = time.monotonic()
        self._processes, self._counted = self._leaders, -math.inf

    def enforce(self) -> None:
        now = time.monotonic()
        # Finding the children reads every process of the machine, so it is done less often.
        if now - self._counted > _RECOUNT_SECONDS:
            self._processes = [each for leader in self._leaders for each in _family(leader)]
            self._counted = now
        resident_bytes = sum(map(_resident_bytes, self._processes))
        self._limits.enforce(resident_bytes, now - self._started, machine_room_bytes)


def _family(leader: psutil.Process) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return [leader, *leader.children(recursive=True)]
    return [leader]


def _resident_bytes(process: psutil.Process) -> int:
    with suppress(psutil.Error):
        return int(process.memory_info().rss)
    return 0


def supervise(folder: Path, channel: int, lifeline: int) -> None:
    """Fork the job's process, which talks to the worker on `channel`, and see it to its end.

    The worker holds the far end of `lifeline`, and sends the limits on it as the job starts. The
    supervisor holds the far end of the job's `parent_pipe`. Each closes when its holder dies.
    """
    os.dup2(channel, sys.stdin.fileno())
    os.close(channel)
    parent_pipe, held = os.pipe()
    if (pid := os.fork()) == 0:
        os.close(lifeline)
        os.close(held)
        _become_the_job(folder, parent_pipe)
    os.close(parent_pipe)
    ending = _run_to_end(pid, lifeline)
    with suppress(OSError):
        os.write(sys.stdin.fileno(), f"\n{ending.model_dump_json()}\n".encode())
    while os.read(lifeline, _MOST_MESSAGE_BYTES):
        pass
    shutil.rmtree(folder, ignore_errors=True)


def _run_to_end(pid: int, lifeline: int) -> Message:
    """Returns when the job and all that it started are dead."""
    ending: Message
    try:
        ending = Ended(exit_status=_wait(pid, lifeline))
    except LowtideError as limit:
        ending = limit.problem()
    kill_group(pid)
    if not isinstance(ending, Ended) or ending.exit_status is None:
        os.kill(pid, signal.SIGKILL)  # It may not lead its group yet.
        os.waitpid(pid, 0)
    return ending


def _wait(pid: int, lifeline: int) -> int | None:
    """The job's exit status, or None if its worker lets go first."""
    monitor: _Monitor | None = None
    while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
        if monitor is not None:
            monitor.enforce()
        if select.select([lifeline], [], [], _WATCH_SECONDS if monitor else _IDLE_SECONDS)[0]:
            if not (message := os.read(lifeline, _MOST_MESSAGE_BYTES)):
                return None
            monitor = _Monitor(pid, Limits.model_validate_json(message))
    return os.waitstatus_to_exitcode(ended[1])


def _become_the_job(folder: Path, parent_pipe: int) -> NoReturn:
    try:
        os.setsid()
        _die_with_the_supervisor(parent_pipe)
        os.chdir(folder)
        os.environ["TMPDIR"] = str(folder)
        if not job.CAN_FORK:
            os.execv(sys.executable, [sys.executable, "-P", "-m", job.__name__])
        with suppress(ConnectionError):  # The worker is gone, and nobody is left to tell.
            job.main()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def _die_with_the_supervisor(parent_pipe: int) -> None:
    """Linux kills this whole group when the pipe's far end closes. Elsewhere the worker does."""
    if sys.platform == "linux":
        fcntl.fcntl(parent_pipe, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(parent_pipe, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(parent_pipe, fcntl.F_SETFL, os.O_ASYNC)
