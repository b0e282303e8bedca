"""Stock onnxruntime, which always runs in a child process.

A `Session` has a fresh one, so that its memory can be measured. Small models share one, so that
each need not start its own.
"""

import atexit
import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
import onnx
import onnx_ir as ir

from lowtide.graph.onnx.tensor_info import Feeds
from lowtide.runtime.ort.failures import Unsupported
from lowtide.runtime.ort.process import ChildProcess, SharedChild

SURE_OPSET = 21
SURE_IR_VERSION = 10
"""Every onnxruntime that lowtide supports loads these, so older models cost no question."""

_LIMIT = re.compile(r"(?:max supported IR version:|is till opset) (\d+)")
_LOAD_SECONDS = 60.0
_WIDE = onnx.TensorProto.FLOAT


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
            loaded = self._child.ask("load", model=str(model), sample=sample, threads=threads)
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
        outputs = figures.pop("outputs")
        return Footprint(**figures), outputs

    def run(self, feeds: Feeds | None = None, *, within: float = math.inf) -> list[Any]:
        """The outputs for `feeds`, or the sample, `within` that many seconds. They outlive it."""
        return list(self._ask("run", within=within, feeds=feeds))

    def time(self) -> float:
        """Seconds for one run: CPU time on one thread, which a busy machine disturbs less."""
        return float(self._ask("time"))

    def close(self) -> None:
        self._child.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _ask(self, request: str, **arguments: Any) -> Any:
        self._fresh = False
        return self._child.ask(request, mapped=True, **arguments)


def run_in_shared_process(model: onnx.ModelProto, feeds: Mapping[str, Any]) -> list[Any]:
    """The model's outputs. Every failure is a `RunFailed`.

    numpy can't hand onnxruntime the narrowest types, so those cross as float32, which holds them.
    """
    model, sent = onnx.shape_inference.infer_shapes(model), dict(feeds)
    graph = model.graph
    for value in filter(_is_narrow, graph.input):
        inner, outer, kind = _widen(value)
        graph.node.insert(0, onnx.helper.make_node("Cast", [outer], [inner], to=kind))
        sent[outer] = sent.pop(inner).astype(np.float32)
    narrow = {}
    for at, value in enumerate(graph.output):
        if _is_narrow(value):
            inner, outer, narrow[at] = _widen(value)
            graph.node.append(onnx.helper.make_node("Cast", [inner], [outer], to=_WIDE))
        else:  # onnx may have inferred another shape than onnxruntime makes.
            value.ClearField("type")
    encoded = np.frombuffer(model.SerializeToString(), np.uint8)
    outputs = _child_of(os.getpid()).ask("evaluate", model=encoded, feeds=sent)
    return [y.astype(narrow[at].numpy()) if at in narrow else y for at, y in enumerate(outputs)]


@cache
def _child_of(pid: int) -> SharedChild:
    """A forked process must not talk to its parent's child."""
    child = SharedChild(timeout_seconds=math.inf)
    atexit.register(child.close)
    return child


def _is_narrow(value: onnx.ValueInfoProto) -> bool:
    kind = ir.DataType(value.type.tensor_type.elem_type)
    is_number = kind not in (ir.DataType.UNDEFINED, ir.DataType.STRING)
    return kind == ir.DataType.FLOAT8E8M0 or (is_number and kind.bitwidth < 8)


def _widen(value: onnx.ValueInfoProto) -> tuple[str, str, ir.DataType]:
    """Makes it float32 under a new name. Returns its old name, its new one and its old type."""
    name, kind = value.name, ir.DataType(value.type.tensor_type.elem_type)
    value.name, value.type.tensor_type.elem_type = f"{name}:wide", _WIDE
    return name, value.name, kind


def runtime_version() -> str:
    return metadata.version("onnxruntime")


def loadable_opset(opset: int) -> int:
    return opset if opset <= SURE_OPSET else _limit(opset, SURE_IR_VERSION) or opset


def loadable_ir_version(version: int) -> int:
    return version if version <= SURE_IR_VERSION else _limit(SURE_OPSET, version) or version


@cache
def _limit(opset: int, ir_version: int) -> int | None:
    """onnxruntime states its limits only when it refuses a model."""
    model = onnx.parser.parse_model(
        f'<ir_version: {ir_version}, opset_import: ["": {opset}]>'
        "probe (float[1] x) => (float[1] y) { y = Neg(x) }"
    )
    with TemporaryDirectory(prefix="lowtide-") as folder:
        onnx.save(model, path := Path(folder, "probe.onnx"))
        try:
            Session(path, {}, threads=1, timeout_seconds=_LOAD_SECONDS).close()
        except Unsupported as refusal:
            return int(found[1]) if (found := _LIMIT.search(str(refusal))) else None
    return None
