"""Memory and latency of variants of a model in stock onnxruntime, and the peers that make some."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime

from benchmarks.probes.records import Cost
from benchmarks.processes import in_fresh_process
from benchmarks.timing import Timing, in_turns
from lowtide.runtime.ort import meters

_ROUNDS = 3
_SETTLING_RUNS = 2
"""onnxruntime allocates its memory pattern on the second run."""

_FATAL_ONLY = 4
_PROVIDERS = ["CPUExecutionProvider"]


@dataclass(frozen=True)
class Variant:
    model: Path | bytes
    memory_pattern: bool = True

    def session(self, threads: int = 1) -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.enable_mem_pattern = self.memory_pattern
        options.log_severity_level = _FATAL_ONLY
        return onnxruntime.InferenceSession(self.model, options, _PROVIDERS)


@dataclass(frozen=True)
class _Memory:
    loaded_bytes: int
    run_bytes: int


def costs(variants: Sequence[Variant], sample: Path, threads: int) -> list[Cost]:
    """As in lowtide's own results, what a loaded model has over the first counts as activations."""
    memories = [in_fresh_process(_memory, variant, sample, threads) for variant in variants]
    timings = in_fresh_process(_timings, variants, sample, threads)
    return [
        Cost(own.run_bytes + max(own.loaded_bytes - memories[0].loaded_bytes, 0), timing.ratio)
        for own, timing in zip(memories, timings, strict=True)
    ]


def rewritten(peer: Callable[[Path, Path], None], model: Path, scratch: Path) -> Variant | None:
    """None if the peer gives no model that runs, which is a finding."""
    variant = Variant(target := scratch / f"{model.stem}_{peer.__name__}.onnx")
    try:
        in_fresh_process(peer, model, target)
        variant.session().run(None, dict(np.load(model.with_suffix(".npz"))))
    except Exception as fault:  # onnxruntime's exceptions share no narrower base.
        print(f"{peer.__name__} failed on {model.name}: {fault}", file=sys.stderr)
        return None
    return variant


def with_transformer_optimizer(model: Path, target: Path) -> None:
    """Its defaults. The first of its two steps is done here, since its own code imports torch."""
    from onnxruntime.transformers.optimizer import optimize_model

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(target)
    onnxruntime.InferenceSession(
        model, options, _PROVIDERS, disabled_optimizers=["ConstantSharing"]
    )
    optimize_model(str(target), opt_level=0).save_model_to_file(str(target))


def with_onnxslim(model: Path, target: Path) -> None:
    import onnxslim

    onnxslim.slim(str(model), str(target))


def _memory(variant: Variant, sample: Path, threads: int) -> _Memory:
    feeds = dict(np.load(sample))
    empty_bytes = meters.resident_bytes()
    session = variant.session(threads)
    meters.release_free_heap()
    loaded_bytes = meters.resident_bytes()

    def run() -> None:
        for _ in range(_SETTLING_RUNS + 1):
            session.run(None, feeds)

    peak_bytes = meters.peak_bytes_during(run)
    return _Memory(loaded_bytes - empty_bytes, max(peak_bytes - loaded_bytes, 0))


def _timings(variants: Sequence[Variant], sample: Path, threads: int) -> list[Timing]:
    feeds = dict(np.load(sample))
    runs = [partial(variant.session(threads).run, None, feeds) for variant in variants]
    return in_turns(runs, _ROUNDS, warm_ups=_SETTLING_RUNS)
