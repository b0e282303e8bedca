"""The parent of a job's process: holds it to its limits, says how it ended, and cleans up after it.

It is a process and not a thread of the job, because a job that is stuck in compiled code never lets
another thread run.
"""

import fcntl
import os
import select
import shutil
import signal
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from lowtide.contract.errors import LowtideError
from lowtide_workers.groups import kill_group
from lowtide_workers.job import main as job
from lowtide_workers.job.watch import Watch
from lowtide_workers.limits import Limits
from lowtide_workers.messages import Ended, Message

_IDLE_SECONDS = 0.25
_WATCH_SECONDS = 0.02
_MOST_MESSAGE_BYTES = 4096


def keep(folder: Path, channel: int, lifeline: int) -> None:
    """Fork the job's process, which talks to the worker on `channel`, and see it to its end.

    The worker holds the far end of `lifeline`, and sends the limits on it as the job starts. The
    keeper holds the far end of the job's `leash`. Each of the two closes when its holder dies.
    """
    os.dup2(channel, sys.stdin.fileno())
    os.close(channel)
    leash, held = os.pipe()
    if (pid := os.fork()) == 0:
        os.close(lifeline)
        os.close(held)
        _become_the_job(folder, leash)
    os.close(leash)
    ending = _outlive(pid, lifeline)
    with suppress(OSError):
        os.write(sys.stdin.fileno(), f"\n{ending.model_dump_json()}\n".encode())
    while os.read(lifeline, _MOST_MESSAGE_BYTES):
        pass
    shutil.rmtree(folder, ignore_errors=True)


def _outlive(pid: int, lifeline: int) -> Message:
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
    watch: Watch | None = None
    while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
        if watch is not None:
            watch.enforce()
        if select.select([lifeline], [], [], _WATCH_SECONDS if watch else _IDLE_SECONDS)[0]:
            if not (message := os.read(lifeline, _MOST_MESSAGE_BYTES)):
                return None
            watch = Watch(pid, Limits.model_validate_json(message))
    return os.waitstatus_to_exitcode(ended[1])


def _become_the_job(folder: Path, leash: int) -> NoReturn:
    try:
        os.setsid()
        _die_with_the_keeper(leash)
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


def _die_with_the_keeper(leash: int) -> None:
    """Linux kills this whole group when the pipe's far end closes. Elsewhere the worker does."""
    if sys.platform == "linux":
        fcntl.fcntl(leash, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(leash, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(leash, fcntl.F_SETFL, os.O_ASYNC)
