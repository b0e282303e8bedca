"""The executor beside onnxruntime: its error, its memory against the arena, and its latency.

    python benchmarks/executor.py FOLDER [NAME ...] [--optimized RESULTS] [--rounds 3]

FOLDER holds NAME.onnx and its sample, NAME.npz; `onnx_models.py` writes some. With --optimized, the
executor runs RESULTS/NAME, which `lowtide optimize` wrote. onnxruntime always runs the original.

Each model gets a fresh process and one thread. The two runtimes take turns, and each one's least
CPU time counts. Memory is how far the process grows over two runs, with the weights and compiled
loops loaded. The exit status is 1 if an error or the memory is over its limit.
"""

import argparse
import gc
import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime

from lowtide.files.folder import MODEL
from lowtide.graph.onnx.facts import Fact, Feeds
from lowtide.graph.onnx.files import load_model
from lowtide.graph.onnx.operators import all_nodes
from lowtide.pipeline.following import Ready, plan_for
from lowtide.runtime.executor import Executor
from lowtide.runtime.ort.compare import max_error, tolerance
from lowtide.runtime.ort.resident import peak_bytes_during, release_free_heap, resident_bytes

MIB = 1 << 20
THREAD_SETTINGS = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
QUANTIZERS = {"DynamicQuantizeLinear", "QuantizeLinear"}
DRIFTS_ALLOWED = 1.5
"""For a model that rounds its activations to integers, as a multiple of onnxruntime's drift."""
COLUMNS = (
    "model",
    "error",
    "allowed",
    "drift",
    "arena MiB",
    "measured MiB",
    "values outside",
    "lowtide ms",
    "onnxruntime ms",
    "ratio",
    "misses",
)


@dataclass(frozen=True)
class Row:
    """`drift` is how far onnxruntime's own answer moves when the weights change in the last bit."""

    name: str
    error: float
    allowed: float
    drift: float
    arena_bytes: int
    measured_bytes: int
    outside_count: int
    our_seconds: float
    their_seconds: float

    @property
    def misses(self) -> list[str]:
        """An arena promises nothing about the values that it has no place for."""
        fits = self.measured_bytes <= 1.1 * self.arena_bytes + 16 * MIB
        met = {"error": self.error <= self.allowed, "memory": fits or self.outside_count}
        return [target for target, is_met in met.items() if not is_met]

    def cells(self) -> list[str]:
        return [
            self.name,
            *(f"{share:.2e}" for share in (self.error, self.allowed, self.drift)),
            *(f"{size / MIB:.1f}" for size in (self.arena_bytes, self.measured_bytes)),
            f"{self.outside_count:,}",
            *(f"{seconds * 1000:.0f}" for seconds in (self.our_seconds, self.their_seconds)),
            f"{self.our_seconds / self.their_seconds:.2f}",
            ", ".join(self.misses),
        ]


def measure(original: Path, graph: Path, rounds: int) -> Row:
    feeds = dict(np.load(original.with_suffix(".npz")))
    ready = prepared(graph, feeds)
    outputs = {name: x.copy() for name, x in executor_of(ready).run(feeds).items()}
    executor = executor_of(ready)
    ours = partial(executor.run, feeds)
    release_free_heap()
    before_bytes = resident_bytes()
    grown_bytes = peak_bytes_during(lambda: (ours(), ours())) - before_bytes
    theirs = partial(one_thread_session(original).run, list(outputs), feeds)
    expected = theirs()
    times = [(cpu_seconds(ours), cpu_seconds(theirs)) for _ in range(rounds)]
    drift = max_error(expected, one_thread_session(nudged(original)).run(list(outputs), feeds))
    is_quantized = any(node.op_type in QUANTIZERS for node in all_nodes(ready.model.ir))
    return Row(
        original.stem,
        max_error(expected, list(outputs.values())),
        max(tolerance(ready.model.ir), DRIFTS_ALLOWED * drift if is_quantized else 0),
        drift,
        ready.plan.arena_bytes,
        grown_bytes,
        len(executor.outside),
        *map(min, zip(*times, strict=True)),
    )


def prepared(graph: Path, feeds: Feeds) -> Ready:
    """As `lowtide run` prepares a model or a folder."""
    sizes = {name: Fact(ir.DataType.from_numpy(x.dtype), x.shape) for name, x in feeds.items()}
    return plan_for(load_model(graph / MODEL if graph.is_dir() else graph), sizes, graph)


def executor_of(ready: Ready) -> Executor:
    """Its arena must not be given pages that the process already has, or they'd not be counted."""
    gc.collect()
    release_free_heap()
    return Executor(ready.model, ready.plan, ready.facts)


def nudged(path: Path) -> bytes:
    """Each float32 weight one step up or down. Scalars and whole numbers may be sizes, and stay."""
    model, rng = onnx.load(path), np.random.default_rng(0)
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT and np.prod(tensor.dims) > 1:
            weights = onnx.numpy_helper.to_array(tensor)
            directions = rng.choice(np.float32([-np.inf, np.inf]), weights.shape)
            moved = np.where(
                weights == np.rint(weights), weights, np.nextafter(weights, directions)
            )
            tensor.CopyFrom(onnx.numpy_helper.from_array(moved, tensor.name))
    return model.SerializeToString()


def one_thread_session(model: Path | bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def print_row(cells: list[str] | tuple[str, ...]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--optimized", type=Path, metavar="RESULTS")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    names = arguments.names or sorted(path.stem for path in arguments.folder.glob("*.onnx"))
    os.environ.update(dict.fromkeys(THREAD_SETTINGS, "1"))
    print_row(COLUMNS)
    print_row(["---"] * len(COLUMNS))
    rows = []
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        for name in names:
            original = arguments.folder / f"{name}.onnx"
            graph = arguments.optimized / name if arguments.optimized else original
            rows.append(pool.submit(measure, original, graph, arguments.rounds).result())
            print_row(rows[-1].cells())
    sys.exit(any(row.misses for row in rows))


if __name__ == "__main__":
    main()
