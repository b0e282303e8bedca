"""The folders that jobs work in, and whether their disk has room."""

import fcntl
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from lowtide.contract.errors import LowtideError
from lowtide.contract.quantities import format_bytes
from lowtide.store.errors import Unavailable

_LEAST_FREE_BYTES = 16 << 20

_PREFIX = "lowtide-work-"


class DiskFull(LowtideError):
    code = "disk-full"
    title = "The job ran out of disk space"
    status = 507

    def __init__(self) -> None:
        super().__init__(
            "The job's files don't fit on its worker's disk. Have the service's operator make "
            "room for several copies of the model in the worker's TMPDIR."
        )


def has_room() -> bool:
    with suppress(OSError):
        return shutil.disk_usage(tempfile.gettempdir()).free >= _LEAST_FREE_BYTES
    return False


def no_room(cause: object = f"less than {format_bytes(_LEAST_FREE_BYTES)} is free") -> Unavailable:
    return Unavailable(
        f"This worker takes no jobs while it can't write their files: {cause}. "
        "Make room, or set TMPDIR to another folder."
    )


class JobFolder:
    """Locked until it is closed. The kernel drops the lock however the worker dies."""

    def __init__(self) -> None:
        self.path, self._lock = _locked_folder()

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)

    def close(self) -> None:
        self.remove()
        os.close(self._lock)


def remove_abandoned() -> None:
    """Folders stay behind only when a worker and its supervisors are killed together."""
    with suppress(OSError):
        for path in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
            with suppress(OSError):
                lock = _lock(path)
                shutil.rmtree(path, ignore_errors=True)
                os.close(lock)


def _locked_folder() -> tuple[Path, int]:
    while True:
        path = Path(tempfile.mkdtemp(prefix=_PREFIX))
        # Until it is locked, another worker may take it for abandoned.
        with suppress(BlockingIOError, FileNotFoundError):
            lock = _lock(path)
            if path.exists():
                return path, lock
            os.close(lock)


def _lock(folder: Path) -> int:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor
