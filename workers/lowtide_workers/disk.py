"""A full disk, as the cause of a job's end."""

import errno

from lowtide.contract.errors import LowtideError

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class DiskFull(LowtideError):
    code = "disk-full"
    title = "The job ran out of disk space"
    status = 507

    def __init__(self) -> None:
        super().__init__(
            "The job's files don't fit on its worker's disk. Have the service's operator make "
            "room for several copies of the model in the worker's TMPDIR."
        )


def filled_the_disk(error: BaseException | None) -> bool:
    """Also if the error was reworded on its way up."""
    while error is not None:
        if isinstance(error, OSError) and error.errno in _NO_ROOM:
            return True
        error = error.__context__
    return False
