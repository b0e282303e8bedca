"""Asks onnxruntime what it makes of a model: the graph that it runs, and each kernel's time.

One child process answers for all of a search's candidates, which share one file of weights.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx

from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.tensor_info import Feeds
from lowtide.runtime.ort.loader import RUN_TIMEOUT_SECONDS, Loader
from lowtide.runtime.ort.process import SharedChild

_KERNEL_SUFFIX = "_kernel_time"
_WITH_BODIES = ("If", "Loop", "Scan")


@dataclass(frozen=True)
class KernelTime:
    name: str
    op: str
    calls: int
    seconds: float
    """Of all its calls in one run, on one thread of a core whose slowness is 1."""


class Profiler:
    """Every failure is a RunFailed. After `close` or a crash, the next call starts a new child."""

    def __init__(self, loader: Loader) -> None:
        self._loader, self._child = loader, SharedChild(RUN_TIMEOUT_SECONDS)

    def optimized(
        self, model: OnnxModel, prepare: Callable[[onnx.GraphProto], None]
    ) -> onnx.ModelProto:
        """`prepare` may change the graph that is loaded. The result's weights have no data."""
        path = self._loader.shared.write(model.ir)
        prepare((given := onnx.load(path, load_external_data=False)).graph)
        path.write_bytes(given.SerializeToString())
        optimized = self._child.ask("optimize", model=str(path), packs=False)
        return onnx.load(optimized, load_external_data=False)

    def kernel_times(self, model: OnnxModel, feeds: Feeds, runs: int) -> list[KernelTime]:
        """In the order of execution. Each is the least over the runs, which drops most noise."""
        path = self._loader.shared.write(model.ir)
        file, slowness = self._child.ask("profile", model=str(path), feeds=feeds, runs=runs)
        events = json.loads((trace := Path(file)).read_text(errors="replace"), strict=False)
        least: dict[str, KernelTime] = {}
        for run in _runs(events, slowness):
            for name, time in run.items():
                least[name] = min(time, least.get(name, time), key=lambda each: each.seconds)
        trace.unlink()
        return list(least.values())

    def close(self) -> None:
        self._child.close()


def _runs(events: list[dict[str, Any]], slowness: list[float]) -> Iterator[dict[str, KernelTime]]:
    """A node with a body is left out, as its time is that of the kernels within."""
    run, number = dict[str, KernelTime](), 0
    for event in events:
        if event["name"] == "model_run":
            yield run
            run, number = {}, number + 1
        elif event["name"].endswith(_KERNEL_SUFFIX):
            name, op = event["name"].removesuffix(_KERNEL_SUFFIX), event["args"]["op_name"]
            if op not in _WITH_BODIES:
                before = run.get(name) or KernelTime(name, op, 0, 0.0)
                seconds = event["dur"] / 1e6 / slowness[number]
                run[name] = KernelTime(name, op, before.calls + 1, before.seconds + seconds)
