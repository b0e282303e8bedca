"""How much memory a child process may take."""

import os
import resource
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from lowtide.contract.errors import BadInput
from lowtide.contract.quantities import parse_bytes

JOB_MEMORY = "LOWTIDE_JOB_MEMORY"

_CGROUPS = Path("/sys/fs/cgroup")
_CGROUP_FILES = {
    "memory.max": ("memory.stat", "anon"),
    "memory/memory.limit_in_bytes": ("memory/memory.stat", "total_rss"),
}
"""For each version, the limit, and where to find the use that the kernel can't reclaim."""


def room_bytes() -> int:
    """The least that the machine, its control groups, RLIMIT_AS and the job's limit leave."""
    limits = [machine_room_bytes()]
    if (address_space := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        limits.append(address_space)
    if (job_bytes := job_memory_bytes()) is not None:
        limits.append(job_bytes - job_resident_bytes())
    return max(0, int(min(limits)))


def machine_room_bytes() -> int:
    """What is left before the kernel has to kill something."""
    return min([int(psutil.virtual_memory().available), *_cgroup_room()])


def job_resident_bytes() -> int:
    """Of this process and its children."""
    own, total = psutil.Process(), 0
    for process in (own, *own.children()):
        with suppress(psutil.Error):
            total += process.memory_info().rss
    return total


def job_memory_bytes() -> int | None:
    if not (text := os.environ.get(JOB_MEMORY)):
        return None
    with suppress(ValueError):
        if (size := parse_bytes(text)) is not None:
            return size
    raise BadInput(f"{JOB_MEMORY} is {text!r}, which is no clear size. Give one like 8GiB.")


def _cgroup_room() -> Iterator[int]:
    for folder in _own_cgroups():
        for limit, (statistics, field) in _CGROUP_FILES.items():
            with suppress(OSError, ValueError, KeyError):  # No such file, or "max".
                used = dict(map(str.split, (folder / statistics).read_text().splitlines()))
                yield int((folder / limit).read_text()) - int(used[field])


def _own_cgroups() -> list[Path]:
    """A limit may be set on any ancestor."""
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            if line.startswith("0::/"):
                own = Path(line.removeprefix("0::/"))
                return [_CGROUPS / each for each in (own, *own.parents)]
    return [_CGROUPS]
