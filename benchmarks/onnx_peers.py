"""lowtide beside what else shrinks a model in onnxruntime, as a Markdown table.

    python benchmarks/onnx_peers.py FOLDER [NAME ...] [--options JSON] [--results FOLDER]

FOLDER holds NAME.onnx, its sample NAME.npz and, if the model needs them, lowtide's options in
NAME.json. Each memory figure comes from a fresh process. Needs the `bench` extra.
"""

import argparse
import json
import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnxruntime

from lowtide.runtime.ort import resident

MIB = 1 << 20
MEMORY_RUNS = 3
"""onnxruntime allocates its memory pattern on the second run."""

FATAL_ONLY = 4
PROVIDERS = ["CPUExecutionProvider"]
HEADER = (
    "| model | threads | variant | activations, MiB | less | process, MiB | latency, ms | ratio |\n"
    "| --- | --: | --- | --: | --: | --: | --: | --: |"
)


@dataclass(frozen=True)
class Subject:
    model: Path
    sample: Path
    options: dict[str, Any]


@dataclass(frozen=True)
class Variant:
    label: str
    model: Path
    memory_pattern: bool = True


@dataclass(frozen=True)
class Figures:
    loaded_bytes: int
    run_bytes: int
    process_bytes: int


def with_lowtide(subject: Subject, target: Path) -> None:
    import lowtide

    lowtide.optimize(
        subject.model, target.parent, inputs=subject.sample, cache=False, **subject.options
    )


def with_transformer_optimizer(subject: Subject, target: Path) -> None:
    """Its defaults. The first of its two steps is done here, since its own code imports torch."""
    from onnxruntime.transformers.optimizer import optimize_model

    with TemporaryDirectory() as scratch:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = basic = str(Path(scratch, "basic.onnx"))
        onnxruntime.InferenceSession(
            subject.model, options, PROVIDERS, disabled_optimizers=["ConstantSharing"]
        )
        optimize_model(basic, opt_level=0).save_model_to_file(str(target))


def with_onnxslim(subject: Subject, target: Path) -> None:
    import onnxslim

    onnxslim.slim(str(subject.model), str(target))


Rewrite = Callable[[Subject, Path], None]
REWRITES: dict[str, Rewrite] = {
    "transformer-optimizer": with_transformer_optimizer,
    "onnxslim": with_onnxslim,
    "lowtide": with_lowtide,
}


def rewrite_quietly(rewrite: Rewrite, subject: Subject, target: Path) -> None:
    """Standard output is the table's alone."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with redirect_stdout(sys.stderr):
        rewrite(subject, target)


def session_of(variant: Variant, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.enable_mem_pattern = variant.memory_pattern
    options.log_severity_level = FATAL_ONLY
    return onnxruntime.InferenceSession(variant.model, options, PROVIDERS)


def measure(variant: Variant, sample: Path, threads: int) -> Figures:
    feeds = dict(np.load(sample))
    empty_bytes = resident.resident_bytes()
    session = session_of(variant, threads)
    resident.release_free_heap()
    loaded_bytes = resident.resident_bytes()

    def run() -> None:
        for _ in range(MEMORY_RUNS):
            session.run(None, feeds)

    peak = resident.peak_bytes_during(run)
    return Figures(loaded_bytes - empty_bytes, max(peak - loaded_bytes, 0), peak)


def latencies(variants: list[Variant], sample: Path, threads: int, rounds: int) -> list[str]:
    """The variants take turns, so a round's ratios to the first share the machine's mood."""
    feeds = dict(np.load(sample))
    sessions = [session_of(variant, threads) for variant in variants]

    def timed(session: onnxruntime.InferenceSession) -> float:
        start = time.perf_counter()
        session.run(None, feeds)
        return time.perf_counter() - start

    # The first two runs fault in the arena and the pattern, so they say little of the rest.
    times = np.array([list(map(timed, sessions)) for _ in range(2 + rounds)])[2:]
    medians = zip(np.median(times, axis=0), np.median(times / times[:, :1], axis=0), strict=True)
    return [f"{1000 * seconds:.0f} | {ratio:.2f}x" for seconds, ratio in medians]


def in_fresh_process(function: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def variants(subject: Subject, results: Path) -> Iterator[Variant]:
    yield Variant("original", subject.model)
    yield Variant("`enable_mem_pattern=False`", subject.model, memory_pattern=False)
    for label, rewrite in REWRITES.items():
        target = results / subject.model.stem / label / "model.onnx"
        if not target.exists():
            try:
                in_fresh_process(rewrite_quietly, rewrite, subject, target)
            except Exception as error:  # A peer's failure is a finding, and gets its row.
                print(f"{label} failed on {subject.model.name}: {error}", file=sys.stderr)
        yield Variant(label, target)


def cells(figures: Figures, original: Figures) -> str:
    """As in lowtide's own results, growth of the loaded model counts as activations."""
    grown_bytes = max(figures.loaded_bytes - original.loaded_bytes, 0)
    activation_bytes = figures.run_bytes + grown_bytes
    return (
        f"{activation_bytes / MIB:.1f} | {original.run_bytes / max(activation_bytes, 1):.1f}x | "
        f"{figures.process_bytes / MIB:.0f}"
    )


def rows(subject: Subject, arguments: argparse.Namespace, results: Path) -> Iterator[str]:
    every = list(variants(subject, results))
    for threads in arguments.threads:
        start, figures = f"| {subject.model.stem} | {threads}", {}
        for variant in every:
            try:
                figures[variant] = in_fresh_process(measure, variant, subject.sample, threads)
            except Exception as error:  # onnxruntime's exceptions share no narrower base.
                print(f"{variant.label} gave no model that runs: {error}", file=sys.stderr)
                yield f"{start} | {variant.label} | failed | | | | |"
        times = in_fresh_process(latencies, [*figures], subject.sample, threads, arguments.rounds)
        for (variant, own), latency in zip(figures.items(), times, strict=True):
            yield f"{start} | {variant.label} | {cells(own, figures[every[0]])} | {latency} |"


def subject_of(folder: Path, name: str, options: dict[str, Any]) -> Subject:
    own = folder / f"{name}.json"
    filed = json.loads(own.read_text()) if own.exists() else {}
    return Subject(folder / f"{name}.onnx", folder / f"{name}.npz", filed | options)


def parser() -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description="Measure lowtide beside its peers.")
    made.add_argument("folder", type=Path)
    made.add_argument("names", nargs="*", metavar="name", help="default: every model")
    made.add_argument(
        "--options", type=json.loads, default={}, help="lowtide's, as JSON; they override NAME.json"
    )
    made.add_argument(
        "--results",
        type=Path,
        help="keeps each rewrite as NAME/VARIANT/model.onnx, and reuses those already there",
    )
    made.add_argument("--threads", type=int, nargs="+", default=sorted({1, os.cpu_count() or 1}))
    made.add_argument("--rounds", type=int, default=5, help="of timed runs")
    return made


def main() -> None:
    arguments = parser().parse_args()
    names = arguments.names or sorted(path.stem for path in arguments.folder.glob("*.onnx"))
    subjects = [subject_of(arguments.folder, name, arguments.options) for name in names]
    if missing := [p for each in subjects for p in (each.model, each.sample) if not p.exists()]:
        sys.exit(f"There is no {missing[0]}. Each model needs NAME.onnx and NAME.npz.")
    print(f"onnxruntime {onnxruntime.__version__}, CPU.\n\n{HEADER}")
    with TemporaryDirectory() as scratch:
        for subject in subjects:
            for row in rows(subject, arguments, arguments.results or Path(scratch)):
                print(row, flush=True)


if __name__ == "__main__":
    main()
