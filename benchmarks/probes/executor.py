"""Runs a model in the executor and in onnxruntime, and compares the two."""

import gc
import time
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from benchmarks.probes.records import Run
from benchmarks.probes.sessions import Variant
from benchmarks.timing import in_turns
from lowtide.graph.onnx.files import load_model
from lowtide.graph.onnx.operators import all_nodes
from lowtide.graph.onnx.tensor_info import Feeds, TensorInfo
from lowtide.pipeline.run.plans import Ready, plan_for
from lowtide.runtime.executor import Executor
from lowtide.runtime.ort.compare import max_error, tolerance
from lowtide.runtime.ort.meters import peak_bytes_during, release_free_heap, resident_bytes

_ROUNDS = 3
_QUANTIZERS = {"DynamicQuantizeLinear", "QuantizeLinear"}
_DRIFTS_ALLOWED = 1.5
"""The drift is the largest of many random differences, so this leaves room for another draw."""


def measure(original: Path, graph: Path) -> Run:
    """The executor runs `graph`, a model or a job's folder. onnxruntime runs the original."""
    feeds = dict(np.load(original.with_suffix(".npz")))
    ready = _prepared(graph, feeds)
    outputs = {name: x.copy() for name, x in _executor_of(ready).run(feeds).items()}
    executor = _executor_of(ready)
    ours = partial(executor.run, feeds)
    release_free_heap()
    before_bytes = resident_bytes()
    grown_bytes = peak_bytes_during(lambda: (ours(), ours())) - before_bytes
    theirs = partial(Variant(original).session().run, list(outputs), feeds)
    expected = theirs()
    our_time, their_time = in_turns([ours, theirs], _ROUNDS, clock=time.process_time)
    drift = 0.0
    if any(node.op_type in _QUANTIZERS for node in all_nodes(ready.model.ir)):
        drift = max_error(expected, Variant(_nudged(original)).session().run(list(outputs), feeds))
    return Run(
        error=max_error(expected, list(outputs.values())),
        allowed_error=max(tolerance(ready.model.ir), _DRIFTS_ALLOWED * drift),
        arena_bytes=ready.plan.arena_bytes,
        measured_bytes=grown_bytes,
        outside_count=len(executor.outside),
        latency_ratio=our_time.least_seconds / their_time.least_seconds,
    )


def _prepared(graph: Path, feeds: Feeds) -> Ready:
    """As `lowtide run` prepares a model or a folder."""
    sizes = {
        name: TensorInfo(ir.DataType.from_numpy(x.dtype), x.shape) for name, x in feeds.items()
    }
    return plan_for(load_model(graph / "model.onnx" if graph.is_dir() else graph), sizes, graph)


def _executor_of(ready: Ready) -> Executor:
    """Its arena must not be given pages that the process already has, or they'd not be counted."""
    gc.collect()
    release_free_heap()
    return Executor(ready.model, ready.plan, ready.env)


def _nudged(path: Path) -> bytes:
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
