"""A run whose outputs go to an .npz."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lowtide.contract.progress import OnProgress
from lowtide.contract.running import RunOptions, RunResult
from lowtide.files.npz import write_npz
from lowtide.files.outputs import replacing_npz


def run_to_file(
    graph: Path,
    output: Path,
    options: RunOptions,
    *,
    inputs: Path | None = None,
    on_progress: OnProgress | None = None,
) -> RunResult:
    with replacing_npz(output, model=graph, inputs=inputs) as staged:
        # Importing onnx takes longer than most jobs that need none.
        from lowtide.pipeline.run.runner import run

        ran = run(graph, inputs or {}, options, on_progress=on_progress)
        write_npz(dict(_arrays(ran.outputs)), staged, role="output")
    return ran.summary


def _arrays(outputs: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """A sequence is stacked if its items are alike, and else numbered. A map gives its values."""
    for name, value in outputs.items():
        if isinstance(value, list):
            items = [list(each.values()) if isinstance(each, dict) else each for each in value]
            if len(set(map(np.shape, items))) > 1:
                yield from ((f"{name}.{at}", each) for at, each in enumerate(items))
            else:
                yield name, items
        elif value is not None:
            yield name, value
