"""The CPU time of the passes of both targets, run in this process with no deadline.

Nothing is run in onnxruntime: that time follows the model's arithmetic, not the compiler's.
"""

import math
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx

from benchmarks.inputs.stacks import STACKS
from lowtide.contract.options import Options
from lowtide.graph.lifetimes import listed
from lowtide.graph.onnx.arena.replay import replay
from lowtide.graph.onnx.arena.storage import storage_of
from lowtide.graph.onnx.conversion import inlined
from lowtide.graph.onnx.files import load_model, save_model
from lowtide.graph.onnx.lower import lower
from lowtide.graph.onnx.reorder import apply_schedule
from lowtide.graph.onnx.shapes import infer_shapes
from lowtide.graph.onnx.sizes import resolve_sizes
from lowtide.graph.plans import Plan
from lowtide.passes.chunk.candidates import Chunker
from lowtide.passes.chunk.sizes import Sizes
from lowtide.passes.fuse.codegen import write_model
from lowtide.passes.fuse.fusion import flatten, fuse
from lowtide.passes.fuse.recompute import Cloner, Limits, recompute_edges
from lowtide.passes.order import best_order
from lowtide.passes.pack import pack
from lowtide.passes.pin import pin
from lowtide.passes.release import release
from lowtide.solvers.effort import NEVER, Effort

_NO_LIMITS = Limits({"long_term": None, "short_term": None}, None, math.inf, NEVER)


def seconds_by_depth(name: str, depths: Sequence[int]) -> list[dict[str, float]]:
    """Of each stage."""
    stage_seconds(STACKS[name](2))  # Imports and compiled solvers would flatter the ratio.
    return [stage_seconds(STACKS[name](layers)) for layers in depths]


def stage_seconds(model: onnx.ModelProto) -> dict[str, float]:
    with TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "model.onnx"))
        seconds, started = {}, time.process_time()
        for name in _stages(path):
            seconds[name] = time.process_time() - started
            started += seconds[name]
        return seconds


def _stages(path: Path) -> Iterator[str]:
    """Does each stage's work, then yields its name."""
    model = load_model(path)
    yield "read"
    inputs = resolve_sizes(model, Options(), None)
    env = infer_shapes(model.ir, inputs)
    yield "size"
    lower(model, env)
    yield "lower"
    flat = inlined(model)
    chunker = Chunker(flat, Sizes.of(flat.ir, inputs))
    estimates = chunker.search(NEVER)
    yield "chunk"
    chunked = chunker.rewrite(min(estimates, key=lambda each: estimates[each].planned_cost)).model
    yield "loops"
    released = release(chunked, hide_shapes=True)
    yield "release"
    env = infer_shapes(chunked.ir, inputs)
    pin(chunked, env, best_order(lower(chunked, env)), deadline=NEVER)
    yield "pin"
    plain = flatten(model, lambda each: infer_shapes(each.ir, inputs))
    cloner = Cloner(plain)
    program = recompute_edges(fuse(plain, most_inputs=16), cloner, _NO_LIMITS).fused
    fused = write_model(plain, program, cloner.orderable)
    yield "fuse"
    graph = lower(fused, infer_shapes(fused.ir, inputs))
    ordered = apply_schedule(fused, best_order(graph, Effort()))
    yield "order"
    env = infer_shapes(ordered.ir, inputs)
    storage = storage_of(ordered, env, in_place=True)
    yield "storage"
    packed = pack(storage.buffers, alignment=64, budget_bytes=None, effort=Effort(iterations=1000))
    yield "pack"
    replay(ordered.ir, env, Plan(listed(graph), storage.buffers, packed.offsets, storage.layout))
    yield "replay"
    save_model(released, path.parent / "out")
    yield "write"
