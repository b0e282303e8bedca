"""Makes computation graphs fit in memory.

result = lowtide.optimize("model.onnx", "out", dims={"batch": 8}, freeze_shapes=True)
"""

from importlib import import_module
from typing import TYPE_CHECKING

from lowtide.contract.version import VERSION as __version__

if TYPE_CHECKING:
    from lowtide.contract.errors import BadInput, LowtideError, OutOfMemory
    from lowtide.contract.progress import Progress
    from lowtide.contract.results import DryRun, Inspection, Result
    from lowtide.contract.running import RunResult
    from lowtide.pipeline.library import inspect, optimize, run

__all__ = [
    "BadInput",
    "DryRun",
    "Inspection",
    "LowtideError",
    "OutOfMemory",
    "Progress",
    "Result",
    "RunResult",
    "__version__",
    "inspect",
    "optimize",
    "run",
]

# Loaded on first use: the API process and `lowtide --help` import this package too.
_HOMES = {
    "BadInput": "lowtide.contract.errors",
    "DryRun": "lowtide.contract.results",
    "Inspection": "lowtide.contract.results",
    "LowtideError": "lowtide.contract.errors",
    "OutOfMemory": "lowtide.contract.errors",
    "Progress": "lowtide.contract.progress",
    "Result": "lowtide.contract.results",
    "RunResult": "lowtide.contract.running",
    "inspect": "lowtide.pipeline.library",
    "optimize": "lowtide.pipeline.library",
    "run": "lowtide.pipeline.library",
}

if not TYPE_CHECKING:  # Or type checkers would accept any misspelt name.

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'lowtide' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)

    def __dir__() -> list[str]:
        return __all__
