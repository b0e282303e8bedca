"""A full disk: it keeps a worker from taking jobs, and may be why one has ended."""

import shutil
import tempfile
from contextlib import suppress

from lowtide.contract.errors import LowtideError
from lowtide.contract.quantities import format_bytes
from lowtide.store.errors import Unavailable

_LEAST_FREE_BYTES = 16 << 20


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
