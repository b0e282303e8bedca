"""A stock onnxruntime session in a fresh process, and what it uses there."""

import math
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any, Self

from lowtide.graph.onnx.tensor_info import Feeds
from lowtide.runtime.ort import wire
from lowtide.runtime.ort.process import ChildProcess


@dataclass(frozen=True)
class Footprint:
    """Resident memory and latency over a session's first three runs."""

    loaded_bytes: int
    """What loading the model added to the process."""
    run_bytes: int
    """The peak while running, above the loaded process."""
    process_bytes: int
    """The peak of the whole process while running."""
    seconds: float
    """Of a warm run: CPU time on one thread, and wall time on several."""
    slowness: float = 1.0
    """Of the machine at that time."""
    is_disturbed: bool = False
    """Other processes kept the threads from their cores, so `seconds` is too high."""


def latency_ratio(footprint: Footprint, reference: Footprint) -> float:
    """As if the machine had been equally fast for both."""
    own, other = (max(each.seconds, 1e-9) / each.slowness for each in (footprint, reference))
    return own / other


def activation_bytes(footprint: Footprint, reference: Footprint) -> int:
    """Growth of the loaded model counts, so turning tensors into weights gains nothing."""
    return footprint.run_bytes + max(0, footprint.loaded_bytes - reference.loaded_bytes)


def runtime_version() -> str:
    return metadata.version("onnxruntime")


class Session:
    """One model on the CPU provider with default options.

    `timeout_seconds` bounds loading and then each call. Every failure is a `RunFailed`. An error
    in a run leaves the session usable; a crash or a timeout ends it.
    """

    input_names: list[str]
    """Those that have a default too."""
    output_names: list[str]
    output_types: list[str]
    """As onnxruntime spells them: `tensor(float)`, `seq(tensor(int64))`."""

    def __init__(self, model: Path, sample: Feeds, *, threads: int, timeout_seconds: float) -> None:
        self._child = ChildProcess(timeout_seconds)
        self._fresh = True
        try:
            loaded = self._child.ask(
                "load", model=str(model), sample=self._encode(sample), threads=threads
            )
        except BaseException:
            self.close()
            raise
        self.input_names, self.output_names = loaded["input_names"], loaded["output_names"]
        self.output_types = loaded["output_types"]

    @property
    def is_running(self) -> bool:
        return self._child.is_running

    def measure(self) -> tuple[Footprint, list[Any]]:
        """The sample's footprint and outputs. It must come first: what is allocated is kept."""
        if not self._fresh:
            raise RuntimeError("A footprint needs a session that has not run yet.")
        figures = self._ask("measure")
        outputs = wire.decode(figures.pop("outputs"), mapped=True)
        return Footprint(**figures), outputs

    def run(self, feeds: Feeds | None = None, *, within: float = math.inf) -> list[Any]:
        """The outputs for `feeds`, or the sample, `within` that many seconds. They outlive it."""
        outputs = self._ask("run", within=within, feeds=self._encode(feeds))
        return [wire.decode(output, mapped=True) for output in outputs]

    def time(self, feeds: Feeds | None = None) -> float:
        """Seconds for one run: CPU time on one thread, which a busy machine disturbs less."""
        return float(self._ask("time", feeds=self._encode(feeds)))

    def close(self) -> None:
        self._child.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _ask(self, request: str, **arguments: Any) -> Any:
        self._fresh = False
        return self._child.ask(request, **arguments)

    def _encode(self, feeds: Feeds | None) -> Any:
        self._child.require_running()
        return wire.encode(feeds, self._child.folder)
