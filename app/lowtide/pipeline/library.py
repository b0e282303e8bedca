"""`lowtide.optimize`, `lowtide.inspect` and `lowtide.run`: the pipeline, for callers in Python."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal, overload

from lowtide import pipeline
from lowtide.contract.options import checked, parse_options
from lowtide.contract.progress import OnProgress
from lowtide.contract.results import DryRun, Inspection, Result
from lowtide.contract.running import RunOptions
from lowtide.files.arguments import AnyPath, Inputs, as_file, as_path, path_or_arrays
from lowtide.files.npz import plain_array
from lowtide.pipeline.plan_store import local_plans

if TYPE_CHECKING:
    from lowtide.pipeline.run.runner import Ran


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

    `inputs` are sample inputs for a model: an .npz file, arrays by input name, or a sole input's
    array. `options` are those of the HTTP API, as in `budget="50%"` or `dims={"batch": 8}`.

    A budget that can't be met is no error: see `Result.budget_met`. Raises `BadInput` for a
    graph, sample, option or folder that can't be used.
    """
    parsed = parse_options(options)
    paths = as_path("graph", graph), None if output is None else as_path("output", output)
    with as_file(inputs) as sample:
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
    path = as_path("graph", graph)
    with as_file(inputs) as sample:
        return pipeline.inspect(path, parsed, inputs=sample, on_progress=on_progress)


def run(
    graph: AnyPath,
    inputs: Inputs | None = None,
    *,
    on_progress: OnProgress | None = None,
    **options: object,
) -> "Ran":
    """Run an ONNX model inside its arena, or the folder that `optimize` wrote, by its plan.

    `inputs` take the forms that `optimize` takes. `options` are `device`, `loop_size`,
    `feed_back`, `check` and `seed`. What comes back has `outputs`, the last step's arrays by name,
    and `summary`, a `RunResult`.
    """
    parsed = checked(RunOptions, options)
    path = as_path("graph", graph)
    # Importing onnx takes longer than most jobs that need none.
    from lowtide.pipeline.run import runner

    given = path_or_arrays({} if inputs is None else inputs)
    if isinstance(given, Path):
        return runner.run(path, given, parsed, on_progress=on_progress)
    feeds = {name: plain_array(each, f"The input {name}") for name, each in given.items()}
    return runner.run(path, feeds, parsed, on_progress=on_progress)
