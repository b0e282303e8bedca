"""The program that cleans up after a worker that was killed: `keeper GROUP FOLDER`.

Its input is a pipe that only the worker holds open. It is a process and not a thread of the job,
because a job that is stuck in compiled code never lets another thread run.
"""

import os
import shutil
import signal
import sys
from contextlib import suppress

if __name__ == "__main__":
    sys.stdin.buffer.read()
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(int(sys.argv[1]), signal.SIGKILL)
    shutil.rmtree(sys.argv[2], ignore_errors=True)
