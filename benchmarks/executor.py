"""The executor beside onnxruntime: its error, its memory against the arena, and its latency.

    python benchmarks/executor.py FOLDER [NAME ...] [--rounds 3]

FOLDER holds NAME.onnx and its sample, NAME.npz; `onnx_models.py` writes some. Each model gets a
fresh process and one thread. The two runtimes take turns, and each one's least CPU time counts.
Memory is how far the process grows over two runs, with the weights and compiled loops loaded.
"""

import argparse
import gc
import multiprocessing
import os
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import onnx_ir as ir
import onnxruntime

from lowtide.graph.onnx.facts import Fact, Feeds
from lowtide.graph.onnx.files import load_model
from lowtide.graph.onnx.operators import random_nodes
from lowtide.graph.onnx.shapes import infer_facts
from lowtide.runtime.executor import Executor, planned, simplified
from lowtide.runtime.ort.resident import peak_bytes_during, release_free_heap, resident_bytes

MIB = 1 << 20
THREAD_SETTINGS = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
COLUMNS = (
    "model",
    "largest error",
    "largest output",
    "arena MiB",
    "measured MiB",
    "lowtide ms",
    "onnxruntime ms",
    "ratio",
)


def measure(path: Path, rounds: int) -> list[str]:
    feeds = dict(np.load(path.with_suffix(".npz")))
    model = simplified(load_model(path))
    sizes = {name: Fact(ir.DataType.from_numpy(x.dtype), x.shape) for name, x in feeds.items()}
    facts = infer_facts(model.ir, sizes)
    plan = planned(model, facts)
    outputs = {name: x.copy() for name, x in Executor(model, plan, facts).run(feeds).items()}
    gc.collect()
    ours = partial(Executor(model, plan, facts).run, feeds)
    release_free_heap()
    before_bytes = resident_bytes()
    grown_bytes = peak_bytes_during(lambda: (ours(), ours())) - before_bytes
    theirs = partial(one_thread_session(path).run, list(outputs), feeds)
    expected = dict(zip(outputs, theirs(), strict=True))
    times = [(cpu_seconds(ours), cpu_seconds(theirs)) for _ in range(rounds)]
    our_seconds, their_seconds = map(min, zip(*times, strict=True))
    return [
        path.stem,
        "random" if random_nodes(model.ir) else f"{largest_error(outputs, expected):.1e}",
        f"{max(np.abs(x).max() for x in expected.values()):.3g}",
        f"{plan.arena_bytes / MIB:.1f}",
        f"{grown_bytes / MIB:.1f}",
        f"{our_seconds * 1000:.0f}",
        f"{their_seconds * 1000:.0f}",
        f"{our_seconds / their_seconds:.2f}",
    ]


def one_thread_session(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def largest_error(outputs: Feeds, expected: Feeds) -> float:
    return float(np.max([np.abs(outputs[n] * 1.0 - x).max() for n, x in expected.items()]))


def print_row(cells: list[str] | tuple[str, ...]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    names = arguments.names or sorted(path.stem for path in arguments.folder.glob("*.onnx"))
    os.environ.update(dict.fromkeys(THREAD_SETTINGS, "1"))
    print_row(COLUMNS)
    print_row(["---"] * len(COLUMNS))
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        for name in names:
            path = arguments.folder / f"{name}.onnx"
            print_row(pool.submit(measure, path, arguments.rounds).result())


if __name__ == "__main__":
    main()
