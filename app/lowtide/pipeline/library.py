"""`lowtide.optimize` and `lowtide.inspect`: the pipeline, for callers in Python."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory

from numpy.typing import ArrayLike

from lowtide import pipeline
from lowtide.contract.errors import BadInput
from lowtide.contract.options import parse_options
from lowtide.contract.progress import OnProgress
from lowtide.contract.results import Inspection, Result
from lowtide.graph.formats.npz import write_npz

AnyPath = str | PathLike[str]
Inputs = AnyPath | Mapping[str, ArrayLike]


def optimize(
    graph: AnyPath,
    output: AnyPath,
    *,
    inputs: Inputs | None = None,
    on_progress: OnProgress | None = None,
    **options: object,
) -> Result:
    """Optimize an ONNX model, a cost graph or a buffer list, and write its artifacts to `output`.

    `inputs` are sample inputs for a model: an .npz file, or arrays by input name. `options` are
    those of the HTTP API, as in `budget="50%"` or `dims={"batch": 8}`.

    A budget that can't be met is no error: see `Result.budget_met`. Raises `BadInput` for a
    graph, sample, option or folder that can't be used.
    """
    parsed = parse_options(options)
    paths = _path("graph", graph), _path("output", output)
    with _as_file(inputs) as sample:
        return pipeline.optimize(*paths, parsed, inputs=sample, on_progress=on_progress)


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
