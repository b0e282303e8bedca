"""Work in processes of its own, which inherit no memory, threads or caches."""

import multiprocessing
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import mkdtemp
from typing import ParamSpec, TypeVar

from lowtide import Result

_Arguments = ParamSpec("_Arguments")
_Answer = TypeVar("_Answer")

_BUDGET_NOT_MET = 3


@dataclass(frozen=True)
class Job:
    folder: Path
    result: Result

    def stage_seconds(self, *names: str) -> float:
        return sum(stage.seconds for stage in self.result.stages if stage.name in names)

    @property
    def seconds(self) -> float:
        return sum(stage.seconds for stage in self.result.stages)


def in_fresh_process(
    function: Callable[_Arguments, _Answer], *args: _Arguments.args, **kwargs: _Arguments.kwargs
) -> _Answer:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args, **kwargs).result()


@cache
def optimized(graph: Path, flags: str, scratch: Path) -> Job:
    """With no plan cache. Suites that ask for the same job share it."""
    return optimize(graph, [*flags.split(), "--no-cache"], scratch)


def optimize(graph: Path, flags: Sequence[str], scratch: Path) -> Job:
    """`lowtide optimize`, with the sample beside the graph, and its plan cache in `scratch`."""
    output, sample = Path(mkdtemp(dir=scratch)), graph.with_suffix(".npz")
    inputs = ["--inputs", str(sample)] if sample.exists() else []
    outer = {name: value for name, value in os.environ.items() if not name.startswith("LOWTIDE_")}
    ended = subprocess.run(
        [sys.executable, "-m", "lowtide", "optimize", graph, "-o", output, *inputs, *flags],
        env=outer | {"LOWTIDE_DATA_DIR": str(scratch)},
        capture_output=True,
        text=True,
    )
    if ended.returncode not in (0, _BUDGET_NOT_MET):
        *_, last_line = ended.stderr.splitlines() or [f"It ended with {ended.returncode}."]
        raise RuntimeError(f"lowtide optimize failed on {graph}. {last_line}")
    return Job(output, Result.model_validate_json((output / "result.json").read_bytes()))
