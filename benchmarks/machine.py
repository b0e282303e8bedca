"""What a table was measured on and with."""

import platform
import re
import subprocess
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

import psutil

from benchmarks.suite import Missing
from lowtide.contract.cores import usable_cores

_BUSY_CORES = 0.5
_WATCH_SECONDS = 0.5


def origin(libraries: Sequence[str]) -> str:
    """Call it while the benchmark rests, so that any load is somebody else's."""
    require(*libraries)
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in ("lowtide", *libraries))
    busy_cores = sum(psutil.cpu_percent(_WATCH_SECONDS, percpu=True)) / 100
    load = ", busy with other work" if busy_cores > _BUSY_CORES else ""
    return f"Measured on {_cpu()}, {usable_cores()} cores, {platform.system()}{load}; {versions}."


def require(*libraries: str) -> None:
    if absent := [name for name in libraries if not any(metadata.distributions(name=name))]:
        raise Missing(
            f"It needs {' and '.join(absent)}, which `make benchmarks` installs, "
            "as does `pip install -e '.[bench,dev,onnxruntime,torch]'`."
        )


def _cpu() -> str:
    if platform.system() == "Darwin":
        return subprocess.getoutput("sysctl -n machdep.cpu.brand_string")
    listing = Path("/proc/cpuinfo")
    named = listing.exists() and re.search(r"model name\s*: (.+)", listing.read_text())
    return named[1].strip() if named else platform.machine()
