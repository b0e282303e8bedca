"""Compile time against depth. Exits with 1 if ten times the layers cost over twelve times the time.

python benchmarks/depth.py [--models transformer resnet calls] [--layers 4 40 400]

The stages of both targets run in this process, with no deadline, and are timed by CPU time.
Nothing is run in onnxruntime: that time follows the model's arithmetic, not the compiler's.
"""

import argparse
import math
import runpy
import sys
import time
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from lowtide.contract.options import Options
from lowtide.graph.lifetimes import listed
from lowtide.graph.onnx.arena.replay import replay
from lowtide.graph.onnx.arena.sharing import storage_of
from lowtide.graph.onnx.constants import constant_values
from lowtide.graph.onnx.conversion import inlined
from lowtide.graph.onnx.files import load_model, save_model
from lowtide.graph.onnx.lower import lower
from lowtide.graph.onnx.reorder import apply_schedule
from lowtide.graph.onnx.shapes import infer_facts
from lowtide.graph.onnx.sizes import resolve_sizes
from lowtide.graph.plans import Plan
from lowtide.passes.chunk.candidates import find_candidates
from lowtide.passes.chunk.sizes import Sizes
from lowtide.passes.kernels.cloning import Cloner
from lowtide.passes.kernels.flat import flatten
from lowtide.passes.kernels.fusion import fuse
from lowtide.passes.kernels.search import Limits, recompute_edges
from lowtide.passes.kernels.writing import write_program
from lowtide.passes.order import best_order
from lowtide.passes.pack import pack
from lowtide.passes.pin import pin
from lowtide.passes.release import release
from lowtide.solvers.effort import Effort

MOST_GROWTH = 1.2
"""Of the time for each layer, from one depth to the next."""

_EXAMPLE = Path(__file__).parents[1] / "examples" / "transformer.py"
_CHANNELS = 8
_NO_LIMITS = Limits({"long_term": None, "short_term": None}, None, math.inf, math.inf)


def transformer(layers: int) -> onnx.ModelProto:
    return runpy.run_path(str(_EXAMPLE))["build"](batch=2, sequence=256, layers=layers)


def resnet(layers: int) -> onnx.ModelProto:
    return _stacked([node for at in range(layers) for node in _block(at)], layers)


def calls(layers: int) -> onnx.ModelProto:
    """The same network, with its block as a local function."""

    def inputs(at: int) -> list[str]:
        return [f"x{at}", f"up{at}", f"down{at}"]

    nodes = [
        helper.make_node("Block", inputs(at), [f"x{at + 1}"], domain="local")
        for at in range(layers)
    ]
    model = _stacked(nodes, layers)
    standard = list(model.opset_import)
    model.functions.append(
        helper.make_function("local", "Block", inputs(0), ["x1"], _block(0), standard)
    )
    model.opset_import.append(helper.make_opsetid("local", 1))
    return model


def _block(at: int) -> list[onnx.NodeProto]:
    return [
        helper.make_node("Conv", [f"x{at}", f"up{at}"], [f"wide{at}"], pads=[1] * 4),
        helper.make_node("Relu", [f"wide{at}"], [f"active{at}"]),
        helper.make_node("Conv", [f"active{at}", f"down{at}"], [f"narrow{at}"], pads=[1] * 4),
        helper.make_node("Add", [f"x{at}", f"narrow{at}"], [f"sum{at}"]),
        helper.make_node("Relu", [f"sum{at}"], [f"x{at + 1}"]),
    ]


def _stacked(nodes: list[onnx.NodeProto], layers: int) -> onnx.ModelProto:
    random = np.random.default_rng(0)
    shapes = {"up": (4 * _CHANNELS, _CHANNELS, 3, 3), "down": (_CHANNELS, 4 * _CHANNELS, 3, 3)}
    weights = [
        numpy_helper.from_array(random.standard_normal(shape, np.float32), f"{name}{at}")
        for at in range(layers)
        for name, shape in shapes.items()
    ]
    first, last = (
        helper.make_tensor_value_info(f"x{at}", TensorProto.FLOAT, [1, _CHANNELS, 128, 128])
        for at in (0, layers)
    )
    graph = helper.make_graph(nodes, "resnet", [first], [last], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


MODELS: dict[str, Callable[[int], onnx.ModelProto]] = {
    build.__name__: build for build in (transformer, resnet, calls)
}


def stages(path: Path) -> Iterator[str]:
    """Does each stage's work, then yields its name."""
    model = load_model(path)
    yield "read"
    inputs = resolve_sizes(model, Options(), None)
    facts = infer_facts(model.ir, inputs)
    yield "size"
    lower(model, facts)
    yield "lower"
    flat = inlined(model)
    sizes = Sizes.of([infer_facts(flat.ir, inputs)], constant_values(flat.ir), fixed=True)
    candidates = find_candidates(flat, sizes, deadline=math.inf)
    yield "chunk"
    chunked = min(candidates, key=lambda candidate: candidate.planned_overhead).model
    yield "loops"
    released = release(chunked, hide_shapes=True)
    yield "release"
    facts = infer_facts(chunked.ir, inputs)
    pin(chunked, facts, best_order(lower(chunked, facts)), deadline=math.inf)
    yield "pin"
    plain = flatten(model, lambda each: infer_facts(each.ir, inputs))
    cloner = Cloner(plain)
    program = recompute_edges(fuse(plain, most_inputs=16), cloner, _NO_LIMITS).program
    fused = write_program(plain, program, cloner.gateable)
    yield "fuse"
    graph = lower(fused, infer_facts(fused.ir, inputs))
    ordered = apply_schedule(fused, best_order(graph, Effort()))
    yield "order"
    facts = infer_facts(ordered.ir, inputs)
    storage = storage_of(ordered, facts, in_place=True)
    yield "storage"
    packed = pack(storage.buffers, alignment=64, budget_bytes=None, effort=Effort(iterations=1000))
    yield "pack"
    replay(ordered.ir, facts, Plan(listed(graph), storage.buffers, packed.offsets, storage.layout))
    yield "replay"
    save_model(released, path.parent / "out")
    yield "write"


def stage_seconds(model: onnx.ModelProto) -> dict[str, float]:
    with TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "model.onnx"))
        seconds, started = {}, time.process_time()
        for name in stages(path):
            seconds[name] = time.process_time() - started
            started += seconds[name]
        return seconds


def compare(name: str, depths: list[int]) -> bool:
    """Print one model's table, and say whether it meets the target."""
    stage_seconds(MODELS[name](2))  # Imports and compiled solvers would flatter the ratio.
    totals = {}
    for layers in depths:
        seconds = stage_seconds(MODELS[name](layers))
        if not totals:
            print(f"\n{name:>12}", *(f"{stage:>7}" for stage in (*seconds, "total")))
        totals[layers] = sum(seconds.values())
        figures = (f"{each:7.2f}" for each in (*seconds.values(), totals[layers]))
        print(f"{layers:5} layers", *figures, flush=True)
    met = True
    for few, many in pairwise(depths):
        ratio, most = totals[many] / totals[few], MOST_GROWTH * many / few
        print(f"{few} to {many} layers: {ratio:.1f} times the time, of at most {most:.1f}")
        met &= ratio <= most
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--layers", nargs="+", type=int, default=[4, 40, 400])
    arguments = parser.parse_args()
    met = [compare(name, sorted(arguments.layers)) for name in arguments.models]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
