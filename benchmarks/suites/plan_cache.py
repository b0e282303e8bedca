"""The time that the plan cache saves a graph with an earlier one's structure."""

import gzip
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from typing import TYPE_CHECKING

from benchmarks.inputs import onnx_model, saved, traced_graph
from benchmarks.processes import Job, optimize
from benchmarks.suite import Column, Folders, Suite, code

if TYPE_CHECKING:
    import onnx

_SEARCH = ("chunk", "release", "fuse", "order", "recompute", "pin", "pack", "estimate", "advise")

Twins = tuple[Path, Path]
"""A graph, and the same with every inner name and every float weight changed."""


@dataclass(frozen=True)
class Reuse:
    flags: str
    first: Job
    second: Job

    @property
    def search_share(self) -> float:
        return self.second.stage_seconds(*_SEARCH) / self.first.stage_seconds(*_SEARCH)


def _measure(
    make: Callable[[Folders, Path], Twins], flags: str, folders: Folders
) -> Iterator[Reuse]:
    empty = Path(mkdtemp(dir=folders.scratch))
    first, second = (optimize(graph, flags.split(), empty) for graph in make(folders, empty))
    yield Reuse(flags, first, second)


def _gpt2(folders: Folders, scratch: Path) -> Twins:
    from tests.pipeline.checkpoints import renamed

    graph = traced_graph(folders, "gpt2")
    twin, _ = renamed(json.loads(gzip.decompress(graph.read_bytes())))
    return graph, saved(twin, scratch, "twin")


def _minilm(folders: Folders, scratch: Path) -> Twins:
    import onnx

    return _checkpoints(onnx.load(onnx_model(folders, "minilm")), scratch)


def _transformer(_: Folders, scratch: Path) -> Twins:
    from benchmarks.inputs.stacks import transformer

    return _checkpoints(transformer(layers=2), scratch)


def _checkpoints(model: "onnx.ModelProto", scratch: Path) -> Twins:
    from tests.pipeline.checkpoints import fine_tuned

    twin, _ = fine_tuned(model)
    (first := scratch / "first.onnx").write_bytes(model.SerializeToString())
    (second := scratch / "second.onnx").write_bytes(twin.SerializeToString())
    return first, second


PLAN_CACHE = Suite[Reuse](
    name="plan-cache",
    summary="a second job on a graph of the same structure",
    minutes=3,
    case_title="graph",
    columns=(
        Column("options", lambda row: code(row.flags), is_text=True),
        Column("first search, s", lambda row: f"{row.first.stage_seconds(*_SEARCH):.1f}"),
        Column("second, s", lambda row: f"{row.second.stage_seconds(*_SEARCH):.2f}"),
        Column("share", lambda row: f"{row.search_share:.1%}"),
        Column(
            "share of the whole job", lambda row: f"{row.second.seconds / row.first.seconds:.0%}"
        ),
    ),
    cases={
        "gpt2": partial(_measure, _gpt2, "--budget 50%"),
        "minilm": partial(
            _measure, _minilm, "--dim batch_size=8 --dim sequence_length=512 --freeze-shapes"
        ),
        "minilm_small": partial(
            _measure, _minilm, "--max-overhead 50% --dim batch_size=1 --dim sequence_length=384"
        ),
        "transformer": partial(_measure, _transformer, "--target arena"),
    },
    libraries=("onnxruntime",),
    targets={
        "not reused": lambda row: row.second.result.plan_reused,
        "over 10%": lambda row: row.search_share <= 0.1,
    },
)
