"""The executor beside onnxruntime, on each model as it is and as optimized."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from unittest import mock

from benchmarks.inputs import onnx_model
from benchmarks.probes.records import Run
from benchmarks.processes import in_fresh_process, optimized
from benchmarks.suite import Column, Folders, Suite, error, mib, times

_FLAGS = {
    "onnxruntime": "--time-limit 10",
    "arena": "--target arena --time-limit 3 --freeze-shapes",
}
_TARGETS = {"minilm": "onnxruntime", "whisper": "onnxruntime"} | dict.fromkeys(
    ("minilm_int8", "distilgpt2", "vit", "unet", "mobilenet", "resnet50", "piper"), "arena"
)
_ONE_THREAD = dict.fromkeys(
    ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)


@dataclass(frozen=True)
class Runs:
    target: str
    both: tuple[Run, Run]


def _measure(name: str, folders: Folders) -> Iterator[Runs]:
    from benchmarks.probes.executor import measure

    model, target = onnx_model(folders, name), _TARGETS[name]
    folder = optimized(model, _FLAGS[target], folders.scratch).folder
    with mock.patch.dict(os.environ, _ONE_THREAD):
        both = in_fresh_process(measure, model, model), in_fresh_process(measure, model, folder)
    yield Runs(target, both)


def _pair(title: str, cell: Callable[[Run], str]) -> Column[Runs]:
    return Column(title, lambda row: " / ".join(map(cell, row.both)))


EXECUTOR = Suite[Runs](
    name="executor",
    summary="the error, memory and latency of `lowtide run`",
    minutes=10,
    case_title="model",
    columns=(
        Column("target", lambda row: row.target, is_text=True),
        _pair("error", lambda run: error(run.error)),
        _pair("arena, MiB", lambda run: mib(run.arena_bytes)),
        _pair("measured, MiB", lambda run: mib(run.measured_bytes)),
        _pair("latency", lambda run: times(run.latency_ratio)),
    ),
    cases={name: partial(_measure, name) for name in _TARGETS},
    libraries=("onnxruntime", "numpy", "numba"),
    targets={
        "error": lambda row: all(run.error <= run.allowed_error for run in row.both),
        "memory": lambda row: all(run.fits for run in row.both),
    },
)
