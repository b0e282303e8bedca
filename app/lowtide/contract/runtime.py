"""Which onnxruntime is installed, found without importing it.

onnxruntime, onnxruntime-gpu and other distributions all install one module, and overwrite each
other's files. So lowtide depends on none of them, and asks the module for its version. A
distribution's metadata may be missing, or describe files that another has replaced.
"""

import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from lowtide.contract.errors import BadInput

OLDEST_RELEASE = (1, 19)

_VERSION = re.compile(r"""^__version__ = ["'](\d+\.\d+[^"']*)""", re.MULTILINE)


class NoRuntime(BadInput):
    """onnxruntime is missing, too old or broken."""

    title = "No usable onnxruntime"


@cache
def runtime_version() -> str:
    """Raises NoRuntime."""
    spec = find_spec("onnxruntime")
    source = Path(spec.origin).read_text(errors="replace") if spec and spec.origin else ""
    if not (found := _VERSION.search(source)):
        raise NoRuntime(
            "lowtide runs ONNX models in onnxruntime, which is not installed. Install it with "
            "`pip install onnxruntime`, or another build of it, such as onnxruntime-gpu. If pip "
            "says that you have one, add --force-reinstall."
        )
    if _release(version := found[1]) < OLDEST_RELEASE:
        raise NoRuntime(
            f"onnxruntime {version} is installed, and lowtide needs {_spelled(OLDEST_RELEASE)} or "
            "later. Upgrade it, or give lowtide an environment of its own."
        )
    return version


def runtime_release() -> tuple[int, ...]:
    """The major and the minor number, to compare. Raises NoRuntime."""
    return _release(runtime_version())


def _release(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def _spelled(release: tuple[int, ...]) -> str:
    return ".".join(map(str, release))
