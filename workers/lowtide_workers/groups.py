"""A job's process leads a group, which holds all that it starts."""

import os
import signal
from contextlib import suppress


def kill_group(leader: int) -> None:
    # macOS refuses a signal to a group that holds only dead processes.
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)
