"""The folders that a job writes in before its files reach the user, and failures to write."""

import errno
import fcntl
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from uuid import uuid4

from lowtide.contract.errors import BadInput

_LOCK = ".lowtide.lock"
_PREFIX = ".lowtide-staging-"
_STAGING = re.compile(rf"{re.escape(_PREFIX)}[0-9a-f]{{32}}")
_RETRIES = 20
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def staging_in(folder: Path) -> Iterator[Path]:
    """An empty folder inside `folder`, so that publishing is renaming and never a partial copy.

    It is locked while it is in use. The kernel drops the lock however the process ends, so an
    unlocked one belongs to a killed job, and is removed. Parents that are made here go again if
    they stay empty.
    """
    with ExitStack() as cleanup:
        for missing in reversed([path for path in (folder, *folder.parents) if not path.exists()]):
            cleanup.callback(_remove_if_empty, missing)
        yield _retried(partial(_new_staging, folder, cleanup))


@contextmanager
def scratch_folder(besides: str | None = None) -> Iterator[Path]:
    """A temporary folder. `besides` is another place that the block writes to."""
    place = f"the temporary folder {gettempdir()} (TMPDIR)"
    with (
        needing_room(f"{besides} or in {place}" if besides else place),
        TemporaryDirectory(prefix="lowtide-") as folder,
    ):
        yield Path(folder)


@contextmanager
def locked(folder: Path, *, wait: bool = True) -> Iterator[None]:
    """Excludes other processes and threads. It locks a file, since NFS can't lock a folder."""
    path = folder / _LOCK
    while True:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            status = os.fstat(descriptor)
            if status.st_nlink:  # Or else the holder before has removed this file.
                try:
                    yield
                finally:
                    if not status.st_size:
                        path.unlink(missing_ok=True)
                return
        finally:
            os.close(descriptor)


def filled_the_disk(error: BaseException | None) -> OSError | None:
    """The error that says so, also if it was reworded on its way up."""
    while error is not None:
        if isinstance(error, OSError) and error.errno in _NO_ROOM:
            return error
        error = error.__context__
    return None


@contextmanager
def needing_room(place: str) -> Iterator[None]:
    """A failed write does not say where it was going, so the caller says."""
    try:
        yield
    except OSError as error:
        if not (cause := filled_the_disk(error)):
            raise
        raise BadInput(
            f"The job's files don't fit in {place}: {cause.strerror}. "
            "Make room, or choose another place."
        ) from None


@contextmanager
def writing(place: str) -> Iterator[None]:
    try:
        with needing_room(place):
            yield
    except OSError as error:
        raise BadInput(
            f"{place[0].upper()}{place[1:]} can't be written to: {error.strerror}. "
            "Choose another place."
        ) from None


def _new_staging(folder: Path, cleanup: ExitStack) -> Path:
    _remove_abandoned(folder)
    hidden = folder / f"{_PREFIX}{uuid4().hex}"
    cleanup.callback(shutil.rmtree, hidden, ignore_errors=True)
    hidden.mkdir(parents=True)
    cleanup.enter_context(locked(hidden))
    (staging := hidden / "new").mkdir()
    return staging


def _retried(make: Callable[[], Path]) -> Path:
    """Until a new folder is locked, another job may remove it as abandoned, or its empty parent."""
    for _ in range(_RETRIES):
        with suppress(FileNotFoundError, FileExistsError):
            return make()
    return make()


def _remove_abandoned(folder: Path) -> None:
    for hidden in folder.glob(f"{_PREFIX}*"):
        if _STAGING.fullmatch(hidden.name) and not hidden.is_symlink():
            with suppress(OSError), locked(hidden, wait=False):
                shutil.rmtree(hidden, ignore_errors=True)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
