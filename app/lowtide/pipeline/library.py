"""`lowtide.optimize`, `lowtide.inspect` and `lowtide.run`: the pipeline, for callers in Python."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Literal, overload

from numpy.typing import ArrayLike

from lowtide import pipeline
from lowtide.contract.errors import BadInput
from lowtide.contract.options import checked, parse_options
from lowtide.contract.progress import OnProgress
from lowtide.contract.results import DryRun, Inspection, Result
from lowtide.contract.running import RunOptions
from lowtide.graph.formats.npz import plain_array, write_npz
from lowtide.pipeline.cache.folder_store import local_plans

if TYPE_CHECKING:
    from lowtide.pipeline.running import Ran

AnyPath = str | PathLike[str]
Inputs = AnyPath | Mapping[str, ArrayLike]


@overload
def optimize(  # type: ignore[overload-overlap]
    graph: AnyPath,
    output: AnyPath | None = None,
    *,
    dry_run: Literal[True],
    inputs: Inputs | None = None,
    on_progress: OnProgress | None = None,
    **options: object,
) -> DryRun: ...


@overload
def optimize(
    graph: AnyPath,
    output: AnyPath,
    *,
    inputs: Inputs | None = None,
    on_progress: OnProgress | None = None,
    **options: object,
) -> Result: ...


def optimize(
    graph: AnyPath,
    output: AnyPath | None = None,
    *,
    inputs: Inputs | None = None,
    on_progress: OnProgress | None = None,
    **options: object,
) -> Result | DryRun:
    """Optimize an ONNX model, a cost graph or a buffer list, and write its artifacts to `output`.

    `inputs` are sample inputs for a model: an .npz file, or arrays by input name. `options` are
    those of the HTTP API, as in `budget="50%"` or `dims={"batch": 8}`.

    A budget that can't be met is no error: see `Result.budget_met`. Raises `BadInput` for a
    graph, sample, option or folder that can't be used.
    """
    parsed = parse_options(options)
    paths = _path("graph", graph), None if output is None else _path("output", output)
    with _as_file(inputs) as sample:
        return pipeline.optimize(
            *paths, parsed, inputs=sample, on_progress=on_progress, plans=local_plans()
        )


def inspect(
    graph: AnyPath,
    *,
    inputs: Inputs | None = None,
    on_progress: OnProgress | None = None,
    **options: object,
) -> Inspection:
    """Say where a graph's memory goes, as it stands. The arguments are those of `optimize`."""
    parsed = parse_options(options)
    path = _path("graph", graph)
    with _as_file(inputs) as sample:
        return pipeline.inspect(path, parsed, inputs=sample, on_progress=on_progress)


def run(
    graph: AnyPath,
    inputs: Inputs | None = None,
    *,
    on_progress: OnProgress | None = None,
    **options: object,
) -> "Ran":
    """Run an ONNX model inside its arena, or the folder that `optimize` wrote, by its plan.

    `inputs` are an .npz file, or arrays by input name. `options` are `device`, `loop_size`,
    `feed_back`, `check` and `seed`. What comes back has `outputs`, the last step's arrays by name,
    and `summary`, a `RunResult`.
    """
    parsed = checked(RunOptions, options)
    path = _path("graph", graph)
    # Importing onnx takes longer than most jobs that need none.
    from lowtide.pipeline import running

    if inputs is not None and not isinstance(inputs, Mapping):
        return running.run(path, _path("inputs", inputs), parsed, on_progress=on_progress)
    feeds = {name: plain_array(each, f"The input {name}") for name, each in (inputs or {}).items()}
    return running.run(path, feeds, parsed, on_progress=on_progress)


def _path(argument: str, given: object) -> Path:
    if isinstance(given, str | PathLike):
        return Path(given)
    raise BadInput(
        f"{argument} must be a path, not {type(given).__name__}. "
        "Save what is in memory to a file, and pass its path."
    )


@contextmanager
def _as_file(inputs: Inputs | None) -> Iterator[Path | None]:
    if not isinstance(inputs, Mapping):
        yield None if inputs is None else _path("inputs", inputs)
        return
    with TemporaryDirectory(prefix="lowtide-") as folder:
        path = Path(folder, "inputs.npz")
        write_npz(inputs, path, role="sample input")
        yield path
