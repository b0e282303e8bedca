"""The latency model, with a profiler whose times the test sets."""

from dataclasses import replace

import onnx_ir as ir
import pytest

from lowtide.graph.onnx.files import load_model
from lowtide.graph.onnx.samples import generate_sample
from lowtide.graph.onnx.tensor_info import TensorInfo
from lowtide.passes.chunk import Chunk
from lowtide.passes.chunk.candidates import Chunking
from lowtide.passes.chunk.plan import Policy
from lowtide.passes.onnx_program import OnnxProgram, SizedModel
from lowtide.runtime.ort.loader import Loader
from lowtide.runtime.ort.profiler import Profiler
from lowtide.runtime.ort.session import Footprint
from lowtide.targets.onnxruntime.activations import OnnxRuntime
from lowtide.targets.onnxruntime.latency import LatencyModel
from tests.onnx_models import Sketch, saved

pytestmark = pytest.mark.slow

LAYERS, TRIPS = 3, 8


class Scripted(Profiler):
    """It really runs each model. A MatMul takes a second in all, or `slowdown` in a loop."""

    def __init__(self, loader, slowdowns):
        super().__init__(loader)
        self.slowdowns, self.calls = iter(slowdowns), []

    def kernel_times(self, model, feeds, runs):
        is_loop = any(node.op_type == "Scan" for node in model.ir.graph)
        seconds = next(self.slowdowns) / TRIPS if is_loop else 1
        kernels = super().kernel_times(model, feeds, runs)
        self.calls.append(sum(each.calls for each in kernels if "MatMul" in each.op))
        return [replace(each, seconds=seconds * ("MatMul" in each.op)) for each in kernels]


@pytest.fixture
def chunked(tmp_path):
    s = Sketch()
    y = s.input("x", 512, 16)
    for _ in range(LAYERS):
        y = s.MatMul(s.Softmax(s.MatMul(y, s.Transpose(y))), y)
    model = load_model(saved(s.model(y), tmp_path))
    sized = SizedModel(model, {"x": TensorInfo(ir.DataType.FLOAT, (512, 16))})
    policy = Policy(1 << 16, (1 << 20) // TRIPS)
    program = Chunk().apply(OnnxProgram(sized=sized), Chunking(policy, False)).program
    profilers = []

    def build(*slowdowns, threads=1):
        profilers.append(profiler := Scripted(Loader(tmp_path), slowdowns))
        latency = LatencyModel(sized, generate_sample(model, sized.inputs, 0), profiler, threads)
        return (
            program,
            latency,
            OnnxRuntime(sized, Footprint(0, 1, 0, 0, 0, 0, 0, None), profiler, latency),
            profiler,
        )

    yield build
    for profiler in profilers:
        profiler.close()


def test_one_trip_of_one_loop_stands_for_all_that_are_alike(chunked):
    program, latency, _, profiler = chunked(1.5)
    assert [loop.trips for loop in program.loops.outline] == [TRIPS] * LAYERS
    assert latency.timed_overhead(program) == pytest.approx(0.5, abs=0.03)
    assert profiler.calls == [2 * LAYERS, 2]


def test_copies_weigh_more_on_more_threads(chunked):
    program, one, *_ = chunked()
    _, eight, *_ = chunked(threads=8)
    assert eight.modelled_overhead(program) > one.modelled_overhead(program) + 0.05


@pytest.mark.parametrize("slowdowns", [(0.5,), (1.3,), (3, 1)], ids=str)
def test_neither_noise_nor_one_slow_timing_moves_the_figure(chunked, slowdowns):
    program, latency, target, _ = chunked(*slowdowns)
    assert target.overhead(program, limit=0.25) == latency.modelled_overhead(program)


def test_a_loop_that_is_slow_every_time_is_vetoed(chunked):
    program, _, target, _ = chunked(3, 2)
    assert 0.5 < target.overhead(program, limit=0.25) <= 0.65


def test_a_convolution_is_slower_with_a_weight_that_cannot_be_packed(tmp_path):
    def sized(is_fed):
        s, shape = Sketch(), (8, 8, 3, 3)
        x, weight = s.input("x", 1, 8, 64, 64), s.input("w", *shape) if is_fed else s.weight(*shape)
        (folder := tmp_path / str(is_fed)).mkdir()
        model = load_model(saved(s.model(s.Conv(x, weight)), folder))
        inputs = {v.name: TensorInfo(v.dtype, tuple(v.shape)) for v in model.ir.graph.inputs}
        return SizedModel(model, inputs)

    latency = LatencyModel(sized(False), {}, None, threads=1)
    assert latency.modelled_overhead(OnnxProgram(sized=sized(True))) > 1
