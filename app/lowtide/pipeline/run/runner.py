"""A running job: take a model through its plan, for one step or many."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

import numpy as np

from lowtide.contract.errors import BadInput
from lowtide.contract.options import Options
from lowtide.contract.passes import KIND_NAMES
from lowtide.contract.progress import OnProgress, Progress
from lowtide.contract.quantities import format_bytes
from lowtide.contract.running import OutsideValue, RunOptions, RunResult
from lowtide.contract.wording import counted, listing
from lowtide.files.folder import MODEL, model_in
from lowtide.files.staging import scratch_folder
from lowtide.graph.formats.archives import unpack
from lowtide.graph.onnx.defaults import without_defaults
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.interface import unfeedable_inputs
from lowtide.graph.onnx.sample_files import read_arrays
from lowtide.graph.onnx.sizes import resolve_sizes
from lowtide.graph.onnx.tensor_info import Feeds
from lowtide.graph.source import read_source
from lowtide.pipeline.admission import admit
from lowtide.pipeline.run.feeds import FeedBack
from lowtide.pipeline.run.plans import plan_for
from lowtide.runtime import devices
from lowtide.runtime.executor import Executor
from lowtide.runtime.ort.room import room_bytes

_REPORT_SECONDS = 0.5

_Scalars = dict[str, list[float | None]]


@dataclass(frozen=True)
class Ran:
    outputs: Feeds
    """Of the last step."""
    summary: RunResult


def run(
    graph: Path, feeds: Feeds | Path, options: RunOptions, *, on_progress: OnProgress | None = None
) -> Ran:
    """`graph` is a model, or a folder that `optimize` wrote, whose plan is then followed."""

    def report(stage: str, message: str = "") -> None:
        if on_progress:
            on_progress(Progress(stage=stage, message=message))

    device = devices.start(options.device)
    with scratch_folder() as scratch, devices.failures_explained(options.device):
        report("read")
        graph = _unzipped(graph, scratch)
        model = _read_model(graph, scratch)
        arrays = read_arrays(feeds) if isinstance(feeds, Path) else feeds
        notes = list(model.warnings)
        given = admit(model, arrays, Options(), notes.append)
        model, initial = without_defaults(given.model, options.feed_back.values())
        read = initial | (given.sample or {})
        feed_back = FeedBack.of(model, options)
        report("plan")
        ready = plan_for(model, resolve_sizes(model, Options(), read), graph)
        _refuse_too_large(ready.plan.arena_bytes, options)
        executor = Executor(
            ready.model,
            ready.plan,
            ready.env,
            device=device,
            check=options.check,
            seed=options.seed,
        )
        report("run")
        started = time.monotonic()
        outputs, scalars = _take_steps(executor, read, feed_back, options.loop_size, report)
        seconds = time.monotonic() - started
    outside = [OutsideValue(name=n, size_bytes=b) for n, b in executor.outside.items()]
    outside.sort(key=lambda value: -value.size_bytes)
    summary = RunResult(
        device=options.device,
        arena_bytes=ready.plan.arena_bytes,
        scratch_bytes=executor.scratch_bytes,
        scratch_peak_bytes=executor.scratch_peak_bytes,
        steps=options.loop_size,
        seconds=seconds,
        outside_arena=outside,
        fallback_operators=sorted(executor.fallbacks),
        scalars=scalars,
        warnings=[*notes, *ready.warnings, *feed_back.warnings, *_warnings(executor, outside)],
    )
    return Ran(outputs, summary)


def _unzipped(graph: Path, scratch: Path) -> Path:
    """A zip of a folder that `optimize` wrote stands for the folder, plan and all."""
    if not (graph.is_file() and is_zipfile(graph)) or (inner := unpack(graph, scratch)) == graph:
        return graph
    return inner.parent if inner.name == MODEL else inner


def _read_model(graph: Path, scratch: Path) -> OnnxModel:
    source = read_source(model_in(graph) if graph.is_dir() else graph, scratch)
    if not isinstance(source.graph, OnnxModel):
        raise BadInput(
            f"The file is {KIND_NAMES[source.kind]}, which has no operators to run. "
            "Give an ONNX model."
        )
    if names := unfeedable_inputs(source.graph.ir):
        raise BadInput(
            f"lowtide can't feed {listing(names)}: no array stands for a map. Run the model in "
            "onnxruntime, or export it with tensors as its inputs."
        )
    return source.graph


def _refuse_too_large(arena_bytes: int, options: RunOptions) -> None:
    if options.device == "cpu" and arena_bytes > (available_bytes := room_bytes()):
        raise BadInput(
            f"The arena needs {format_bytes(arena_bytes)}, and {format_bytes(available_bytes)} is "
            "available. Give smaller inputs, or optimize with target=arena and a budget first."
        )


def _take_steps(
    executor: Executor,
    feeds: Feeds,
    feed_back: FeedBack,
    count: int,
    report: Callable[[str, str], None],
) -> tuple[Feeds, _Scalars]:
    outputs = executor.run(feeds)
    scalars: _Scalars = {name: [n] for name, n in _numbers(outputs).items()}
    reported = time.monotonic()
    for step in range(2, count + 1):
        outputs = executor.run(feeds | feed_back.inputs_from(outputs))
        numbers = _numbers({name: outputs[name] for name in scalars})
        for name, history in scalars.items():
            history.append(numbers.get(name))
        if time.monotonic() - reported > _REPORT_SECONDS:
            shown = "".join(f" {name} is {number:.6g}." for name, number in numbers.items())
            report("run", f"Step {step:,} of {count:,}.{shown}")
            reported = time.monotonic()
    return {name: _for_caller(value, feeds) for name, value in outputs.items()}, scalars


def _numbers(outputs: Mapping[str, Any]) -> dict[str, float]:
    return {
        name: float(value.item())
        for name, value in outputs.items()
        if getattr(value, "size", None) == 1 and value.dtype.kind in "fiuV"
    }


def _for_caller(value: Any, feeds: Feeds) -> Any:
    """An output may be a weight or an input, which the caller must be free to change."""
    value = devices.to_host(value)
    if not isinstance(value, np.ndarray):
        return value
    is_fed = any(np.may_share_memory(value, fed) for fed in feeds.values())
    return value.copy() if is_fed or not value.flags.writeable else value


def _warnings(executor: Executor, outside: list[OutsideValue]) -> list[str]:
    warnings = []
    if fallbacks := sorted(executor.fallbacks):
        warnings.append(
            f"Ran {listing(fallbacks)} outside the arena, for want of a kernel, which is slower."
        )
    if outside:
        warnings.append(
            f"Kept {counted(len(outside), 'value')} outside the arena, for want of a planned size. "
            f"The largest is {outside[0].name}, of {format_bytes(outside[0].size_bytes)}. Where "
            "sizes depend on data, optimize with target=arena and sample inputs, and run "
            "the folder."
        )
    return warnings
