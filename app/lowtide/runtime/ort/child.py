"""The program that holds one onnxruntime session: a JSON line in, a JSON line out.

Only this process imports onnxruntime, and nothing imports this module. It leaves out onnx and
pydantic, because a search starts it many times.
"""

import ctypes
import json
import math
import os
import queue
import shutil
import sys
import threading
import time
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from lowtide.runtime.ort import meters, wire

try:
    with redirect_stdout(sys.stderr):
        import onnxruntime
except Exception as error:  # A GPU build may lack its libraries, and an old one may not suit numpy.
    print(json.dumps({"error": "ImportError", "message": str(error) or type(error).__name__}))
    sys.exit(1)

FOOTPRINT_RUNS = 3
"""onnxruntime allocates its memory pattern on the second run."""

MOST_LAPS = 3
ENOUGH_SECONDS = 2.0

FATAL_ONLY = 4

CPU = ["CPUExecutionProvider"]

MOST_KEPT_SESSIONS = 256

_SAVES_PACKING = "session.save_external_prepacked_constant_initializers"

_FOREIGN_TYPES = {
    "bfloat16": 16,
    "float8_e4m3fn": 17,
    "float8_e4m3fnuz": 18,
    "float8_e5m2": 19,
    "float8_e5m2fnuz": 20,
}
"""Those that numpy lacks, with their numbers in ONNX."""

_SPELLINGS = {f"tensor({name.replace('_', '')})": name for name in _FOREIGN_TYPES}


class Host:
    """Each public method answers the request of its name."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def idle(self) -> tuple[int, int]:
        """The resident and the private memory of the runtime alone."""
        meters.slowness()  # Its buffers are no part of the model's memory.
        return (resident := meters.resident_bytes()), resident - meters.shared_bytes()

    def load(self, model: str, threads: int, has_pattern: bool) -> dict[str, Any]:
        self._weights_folder = Path(model).parent
        self._clock = time.process_time if threads == 1 else time.perf_counter
        self._threads = threads
        options = _options(threads)
        options.enable_mem_pattern = has_pattern
        session = onnxruntime.InferenceSession(model, options, CPU, enable_fallback=False)
        self._exchange = Exchange(session)
        self._output_names = [each.name for each in session.get_outputs()]
        inputs = (*session.get_inputs(), *session.get_overridable_initializers())
        return {
            "input_names": [each.name for each in inputs],
            "output_names": self._output_names,
            "output_types": [each.type for each in session.get_outputs()],
        }

    def mark(self) -> tuple[int, int]:
        """The resident peak so far, and what is resident now besides mapped weights."""
        self._free_heap = meters.FreeHeap()
        weight_bytes = meters.mapped_bytes(self._weights_folder)
        return meters.high_water_bytes(), meters.resident_bytes() - weight_bytes

    def serve(self, feeds: Any) -> meters.Peak:
        return self._peak_during(lambda: self.run(feeds))

    def decode(self, requests: list[Any], fed_back: dict[str, str]) -> meters.Peak:
        """Each request but the first takes these inputs from the outputs of the one before."""

        def run_all() -> None:
            cache: dict[str, Any] = {}
            for feeds in requests:
                outputs = dict(zip(self._output_names, self.run(feeds | cache), strict=True))
                cache = {name: outputs[output] for name, output in fed_back.items()}
                del outputs

        return self._peak_during(run_all)

    def measure(self, feeds: Any) -> tuple[meters.Peak, meters.Lap, list[Any]]:
        """The memory of the first runs, the time of a warm one, and its outputs."""
        inputs = self._exchange.inputs(feeds)
        results: list[Any] = []
        laps: list[meters.Lap] = []

        def run() -> float:
            results.clear()
            start = self._clock()
            results.extend(self._exchange.run(inputs))
            return self._clock() - start

        def run_until_warm() -> None:
            for _ in range(FOOTPRINT_RUNS - 1):
                run()
            laps.append(meters.lap(run))

        peak = self._peak_during(run_until_warm)
        while len(laps) < MOST_LAPS and sum(each.seconds for each in laps) < ENOUGH_SECONDS:
            laps.append(meters.lap(run))
        if self._threads == 1:
            laps = [each._replace(is_disturbed=False) for each in laps]
        laps = [each for each in laps if not each.is_disturbed] or laps
        middle = sorted(laps, key=lambda each: each.work)[(len(laps) - 1) // 2]
        return peak, middle, self._exchange.outputs(results)

    def _peak_during(self, work: Callable[[], object]) -> meters.Peak:
        """Runs read pages of files in, and let go of none."""
        resident = meters.peak_bytes_during(work)
        weights, unused = meters.mapped_bytes(self._weights_folder), self._free_heap.unused_bytes()
        return meters.Peak(
            resident + unused, resident + unused - meters.shared_bytes(), resident - weights
        )

    def run(self, feeds: Any) -> list[Any]:
        return self._exchange.outputs(self._exchange.run(self._exchange.inputs(feeds)))

    def time(self, feeds: Any) -> float:
        inputs, start = self._exchange.inputs(feeds), self._clock()
        self._exchange.run(inputs)
        return self._clock() - start

    def evaluate(self, model: Any, feeds: Any) -> list[Any]:
        """Run a model that is sent as an array of its bytes, whatever was loaded."""
        exchange = _kept_open(model.tobytes())
        return exchange.outputs(exchange.run(exchange.inputs(feeds)))

    def optimize(self, model: str, packs: bool) -> str:
        """Write the graph that a session would run, and give its path.

        If it `packs`, its data file has the weights and their packed copies. Otherwise it is empty.
        """
        optimized, weights = self._folder / "optimized.onnx", self._folder / "optimized.data"
        weights.unlink(missing_ok=True)
        options = _options()
        options.optimized_model_filepath = str(optimized)
        if packs:
            options.add_session_config_entry(_SAVES_PACKING, "1")
        else:
            weights.symlink_to(os.devnull)
            options.add_session_config_entry("session.disable_prepacking", "1")
        options.add_session_config_entry(
            "session.optimized_model_external_initializers_file_name", weights.name
        )
        onnxruntime.InferenceSession(model, options, CPU, enable_fallback=False)
        meters.release_free_heap()
        return str(optimized)

    def profile(self, model: str, feeds: Any, runs: int) -> tuple[str, list[float]]:
        """The path of onnxruntime's trace of runs on one thread, and the slowness during each.

        Without a memory pattern, only the first run touches new pages.
        """
        options = _options()
        options.enable_mem_pattern = False
        options.enable_profiling, options.profile_file_prefix = True, str(self._folder / "trace")
        session = onnxruntime.InferenceSession(model, options, CPU, enable_fallback=False)
        exchange = Exchange(session)
        inputs = exchange.inputs(feeds)
        marks = [meters.slowness()]
        for _ in range(runs):
            exchange.run(inputs)
            marks.append(meters.slowness())
        return str(session.end_profiling()), [fmean(pair) for pair in pairwise(marks)]


class Exchange:
    """Arrays into and out of a session, where onnxruntime's own conversion falls short."""

    def __init__(self, session: Any) -> None:
        self._session = session
        self._sequences = {each.name for each in session.get_inputs() if "seq(" in each.type}
        self._is_foreign = any(each.type in _SPELLINGS for each in session.get_outputs()) and all(
            not any(kind in each.type for kind in ("string", "seq(", "map("))
            for each in (*session.get_inputs(), *session.get_outputs())
        )
        """Such outputs come only from a call that exchanges nothing but tensors of numbers."""

    def inputs(self, feeds: dict[str, Any]) -> dict[str, Any]:
        return {name: self._input(name, value) for name, value in feeds.items()}

    def run(self, inputs: dict[str, Any]) -> list[Any]:
        run = self._session.run_with_ort_values if self._is_foreign else self._session.run
        return list(run(None, inputs))

    def outputs(self, results: list[Any]) -> list[Any]:
        return list(map(_array_of, results)) if self._is_foreign else results

    def _input(self, name: str, value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return value
        if name in self._sequences:
            return [value[at, ...] for at in range(len(value))]
        if number := _FOREIGN_TYPES.get(value.dtype.name):
            if not hasattr(onnxruntime.OrtValue, "ortvalue_from_numpy_with_onnx_type"):
                raise NotImplementedError(f"{value.dtype} inputs need onnxruntime 1.20 or later.")
            bits = value.view(f"u{value.itemsize}")
            return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, number)
        return onnxruntime.OrtValue.ortvalue_from_numpy(value) if self._is_foreign else value


def _array_of(value: Any) -> Any:
    if (name := _SPELLINGS.get(value.data_type())) is None:
        return value.numpy()
    dtype, shape = wire.dtype_named(name), value.shape()
    contents = ctypes.string_at(value.data_ptr(), math.prod(shape) * dtype.itemsize)
    return np.frombuffer(contents, dtype).reshape(shape)


@lru_cache(MOST_KEPT_SESSIONS)
def _kept_open(model: bytes) -> Exchange:
    """A session that holds no thread and no memory between runs."""
    options = _options()
    options.enable_cpu_mem_arena = False
    return Exchange(onnxruntime.InferenceSession(model, options, CPU))


def _options(threads: int = 1) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, FATAL_ONLY
    return options


def main(folder: Path) -> None:
    _volunteer_for_the_oom_killer()
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # What a library prints is no reply.
    requests: queue.SimpleQueue[str] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests, folder), daemon=True).start()
    host = Host(folder)
    while True:
        reply = _answer(host, folder, **json.loads(requests.get()))
        print(json.dumps(reply), file=replies, flush=True)


def _answer(host: Host, folder: Path, request: str, arguments: Any) -> dict[str, Any]:
    try:
        given = wire.decode(arguments, mapped=False)  # Kept, as an output may be an input.
        result = getattr(host, request)(**given)
        return {"result": wire.encode(result, folder)}
    except Exception as error:  # onnxruntime's exceptions share no narrower base.
        return {"error": type(error).__name__, "message": str(error)}


def _listen(requests: queue.SimpleQueue[str], folder: Path) -> None:
    """Input ends when the parent dies, however it dies. Then stop, even in mid-run."""
    for line in sys.stdin:
        requests.put(line)
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


def _volunteer_for_the_oom_killer() -> None:
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
