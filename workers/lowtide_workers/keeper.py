"""The parent of a job's process: says how it ended, and cleans up after a worker that was killed.

It is a process and not a thread of the job, because a job that is stuck in compiled code never lets
another thread run.
"""

import os
import select
import shutil
import signal
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from lowtide_workers import job
from lowtide_workers.groups import kill_group
from lowtide_workers.messages import Ended

_WATCH_SECONDS = 0.1


def keep(folder: Path, channel: int, lifeline: int) -> None:
    """`lifeline` is a pipe that only the worker holds open."""
    os.dup2(channel, sys.stdin.fileno())
    os.close(channel)
    if (pid := os.fork()) == 0:
        os.close(lifeline)
        _become_the_job(folder)
    status = _wait(pid, lifeline)
    kill_group(pid)
    with suppress(OSError):
        os.write(sys.stdin.fileno(), f"\n{Ended(exit_status=status).model_dump_json()}\n".encode())
    os.read(lifeline, 1)
    shutil.rmtree(folder, ignore_errors=True)


def _wait(pid: int, lifeline: int) -> int:
    while not select.select([lifeline], [], [], _WATCH_SECONDS)[0]:
        if (ended := os.waitpid(pid, os.WNOHANG))[0]:
            return os.waitstatus_to_exitcode(ended[1])
    os.kill(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def _become_the_job(folder: Path) -> NoReturn:
    try:
        os.setsid()
        os.chdir(folder)
        os.environ["TMPDIR"] = str(folder)
        if not job.CAN_FORK:
            os.execv(sys.executable, [sys.executable, "-P", "-m", job.__name__])
        job.main()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)
