"""Stock onnxruntime, which always runs in a child process.

A `Session` has a fresh one, so that its memory can be measured. Small models share one, so that
each need not start its own.
"""

import atexit
import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
import onnx
import onnx_ir as ir

from lowtide.graph.onnx.tensor_info import Feeds
from lowtide.runtime.ort.failures import Unsupported
from lowtide.runtime.ort.meters import Lap, Peak
from lowtide.runtime.ort.process import ChildProcess, SharedChild

SURE_OPSET = 21
SURE_IR_VERSION = 10
"""Every onnxruntime that lowtide supports loads these, so older models cost no question."""

_LIMIT = re.compile(r"(?:max supported IR version:|is till opset) (\d+)")
_LOAD_SECONDS = 60.0
_WORKING_HEADROOM = 0.2
_LEAST_HEADROOM = 0.05
_WIDE = onnx.TensorProto.FLOAT


@dataclass(frozen=True)
class Workload:
    """What a session is measured on, besides the sample."""

    stream: Sequence[Feeds] = ()
    """Requests that come before the sample. If there are any, inputs count as activations."""
    small: Feeds | None = None
    """A request that is only timed."""
    output_bytes: int | None = None
    """Of the largest request, if the figures are to be a ceiling for other streams too."""
    steps: Sequence[Feeds] = ()
    """A decoder's requests that follow the sample one by one. With any, inputs count too."""
    fed_back: Mapping[str, str] = field(default_factory=dict)
    """The inputs of a step, each with the output of the last request that it is.

    Such an output lies in the arena, so the next step needs room for a second cache beside it.
    """

    def headroom_bytes(self, run_bytes: int) -> int:
        """Other requests put the same working set on other pages of the arena.

        Outputs, which a loop holds twice, are too large to have much choice.
        """
        if self.output_bytes is None:
            return 0
        working_bytes = run_bytes - 2 * self.output_bytes
        return int(max(_WORKING_HEADROOM * working_bytes, _LEAST_HEADROOM * run_bytes, 0))


SAMPLE_ALONE = Workload()


@dataclass(frozen=True)
class Footprint:
    """A session's memory, from loading to the sample's third run, and its latency."""

    loaded_bytes: int
    """What loading the model added to the process, without mapped weights."""
    run_bytes: int
    """The peak while running, above the loaded process and without mapped weights."""
    process_bytes: int
    """The resident peak of the whole process."""
    resident_bytes: int
    private_run_bytes: int
    private_load_bytes: int
    """These three are peaks above the idle runtime."""
    idle_bytes: int
    """Private memory."""
    lap: Lap
    """A warm run of the sample: CPU time on one thread, and wall time on several."""
    small_lap: Lap | None = None
    headroom_bytes: int = 0
    """What the peaks while running have on top of what was measured."""

    @property
    def private_bytes(self) -> int:
        return max(self.private_run_bytes, self.private_load_bytes)


def latency_ratio(lap: Lap, reference: Lap) -> float:
    """As if the machine had been equally fast for both."""
    return max(lap.work, 1e-9) / max(reference.work, 1e-9)


def activation_bytes(footprint: Footprint, reference: Footprint) -> int:
    """Growth of the loaded model counts, so turning tensors into weights gains nothing."""
    return footprint.run_bytes + max(0, footprint.loaded_bytes - reference.loaded_bytes)


def fed_bytes(feeds: Feeds) -> int:
    return sum(each.nbytes for each in feeds.values() if isinstance(each, np.ndarray))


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
    load_bytes: int
    """The peak of private memory while loading, above the idle runtime."""

    def __init__(
        self,
        model: Path,
        sample: Feeds,
        *,
        threads: int,
        timeout_seconds: float,
        has_pattern: bool = True,
    ) -> None:
        self._child, self._sample, self._fresh = ChildProcess(timeout_seconds), sample, True
        try:
            self._idle_resident_bytes, self._idle_bytes = self._child.ask("idle")
            with self._child.private_peak() as peak_bytes:
                loaded = self._child.ask(
                    "load", model=str(model), threads=threads, has_pattern=has_pattern
                )
        except BaseException:
            self.close()
            raise
        self.load_bytes = max(peak_bytes() - self._idle_bytes, 0)
        self.input_names, self.output_names = loaded["input_names"], loaded["output_names"]
        self.output_types = loaded["output_types"]

    @property
    def is_running(self) -> bool:
        return self._child.is_running

    def measure(self, workload: Workload = SAMPLE_ALONE) -> tuple[Footprint, list[Any]]:
        """The footprint and the sample's outputs. It must come first, as the arena only grows."""
        if not self._fresh:
            raise RuntimeError("A footprint needs a session that has not run yet.")
        load_peak, loaded = self._ask("mark")
        peaks = [Peak(*self._ask("serve", feeds=each)) for each in workload.stream]
        if workload.steps:
            fed_back = dict(workload.fed_back)
            steps = [{n: a for n, a in it.items() if n not in fed_back} for it in workload.steps]
            peak = self._ask("decode", requests=[self._sample, *steps], fed_back=fed_back)
            peaks.append(Peak(*peak))
        peak, lap, outputs = self._ask("measure", feeds=self._sample)
        peaks.append(Peak(*peak))
        small = workload.small and Lap(*self._ask("measure", feeds=workload.small)[1])
        uncounted_bytes = 0 if workload.stream or workload.steps else fed_bytes(self._sample)
        headroom_bytes = workload.headroom_bytes(max(each.used_bytes for each in peaks) - loaded)
        peaks = [Peak(*(size_bytes + headroom_bytes for size_bytes in each)) for each in peaks]
        run_peak = max(each.used_bytes for each in peaks)
        process_bytes = max(load_peak, *(each.resident_bytes for each in peaks))
        footprint = Footprint(
            loaded_bytes=max(loaded - self._idle_resident_bytes, 0),
            run_bytes=max(run_peak - loaded - uncounted_bytes, 0),
            process_bytes=process_bytes,
            resident_bytes=process_bytes - self._idle_resident_bytes,
            private_run_bytes=max(each.private_bytes for each in peaks) - self._idle_bytes,
            private_load_bytes=self.load_bytes,
            idle_bytes=self._idle_bytes,
            lap=Lap(*lap),
            small_lap=small or None,
            headroom_bytes=headroom_bytes,
        )
        return footprint, outputs

    def run(self, feeds: Feeds | None = None, *, within: float = math.inf) -> list[Any]:
        """The outputs for `feeds`, or the sample, `within` that many seconds. They outlive it."""
        return list(self._ask("run", within=within, feeds=self._sample if feeds is None else feeds))

    def time(self, feeds: Feeds | None = None) -> float:
        """Seconds for one run: CPU time on one thread, which a busy machine disturbs less."""
        return float(self._ask("time", feeds=self._sample if feeds is None else feeds))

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
