"""A run whose outputs go to an .npz, which is written whole or stays as it was."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from lowtide.contract.errors import BadInput
from lowtide.contract.progress import OnProgress
from lowtide.contract.running import OUTPUTS, RunOptions, RunResult
from lowtide.graph.formats.npz import is_npz, write_npz


def run_to_file(
    graph: Path,
    output: Path,
    options: RunOptions,
    *,
    inputs: Path | None = None,
    on_progress: OnProgress | None = None,
) -> RunResult:
    """A fault in `output` is found before the run, which may be long."""
    with _writing(output):
        target = Path(os.path.realpath(output))
        _refuse_clashes(target, inputs)
        target.parent.mkdir(parents=True, exist_ok=True)
        staging = TemporaryDirectory(prefix=".lowtide-", dir=target.parent)
    with staging as folder:
        # Importing onnx takes longer than most jobs that need none.
        from lowtide.pipeline.running import run

        ran = run(graph, inputs or {}, options, on_progress=on_progress)
        with _writing(output):
            write_npz(ran.outputs, staged := Path(folder, OUTPUTS), role="output")
            staged.replace(target)
    return ran.summary


def _refuse_clashes(output: Path, inputs: Path | None) -> None:
    """Only an .npz is ever replaced, which keeps a model, its weights and its plan safe."""
    if not output.exists():
        return
    if not output.is_file():
        raise BadInput(f"The output {output} is not a regular file. Name one, as in outputs.npz.")
    if inputs is not None and inputs.exists() and output.samefile(inputs):
        raise BadInput(f"The outputs would overwrite {output}, the inputs. Choose another file.")
    if output.stat().st_size and not is_npz(output):
        raise BadInput(
            f"The outputs would overwrite {output}, which is no .npz. "
            "Choose another file, or remove it."
        )


@contextmanager
def _writing(output: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadInput(
            f"The output {output} can't be written: {error.strerror}. Choose another place."
        ) from None
