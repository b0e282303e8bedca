"""A run whose outputs go to an .npz."""

from pathlib import Path

from lowtide.contract.progress import OnProgress
from lowtide.contract.running import RunOptions, RunResult
from lowtide.files.npz import write_npz
from lowtide.files.outputs import replacing, writing


def run_to_file(
    graph: Path,
    output: Path,
    options: RunOptions,
    *,
    inputs: Path | None = None,
    on_progress: OnProgress | None = None,
) -> RunResult:
    with replacing(output, inputs=inputs) as staged:
        # Importing onnx takes longer than most jobs that need none.
        from lowtide.pipeline.running import run

        ran = run(graph, inputs or {}, options, on_progress=on_progress)
        with writing(output):
            write_npz(ran.outputs, staged, role="output")
    return ran.summary
