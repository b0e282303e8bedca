"""onnx's own backend cases, run inside an arena with freed bytes poisoned."""

import re
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

from lowtide.contract.running import RunOptions
from lowtide.graph.onnx.files import OnnxModel, load_model
from lowtide.graph.onnx.loader.normal_form import normalize
from lowtide.graph.onnx.shapes import infer_shapes
from lowtide.graph.onnx.structure import real_inputs
from lowtide.graph.onnx.tensor_info import TensorInfo
from lowtide.pipeline.run.runner import run
from lowtide.runtime import devices
from lowtide.runtime.executor import Executor, planned
from lowtide.runtime.kernels import native_kernels
from tests.gpu.devices import CUPY
from tests.runtime.executor.known_failures import KNOWN_FAILURES

pytestmark = pytest.mark.slow

LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"
SHARDS = 16


@cache
def native_cases():
    """An expanded case repeats a function's body, whose operators have cases of their own."""
    native = {*native_kernels(), "If", "Loop", "Scan"}
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    return [
        case
        for case in cases
        if "_expanded" not in case.name and all(n.op_type in native for n in case.model.graph.node)
    ]


def plain(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def assert_similar(expected, actual, case):
    assert isinstance(actual, list) == isinstance(expected, list)
    if isinstance(expected, list):
        for pair in zip(expected, actual, strict=True):
            assert_similar(*pair, case)
    else:
        Runner.assert_similar_outputs([plain(expected)], [actual], case.rtol, case.atol)


def check_case(case, device):
    model = OnnxModel(ir.from_proto(case.model))
    normalize(model.ir)
    for inputs, expected in case.data_sets:
        given = dict(zip(real_inputs(model.ir), map(plain, inputs), strict=True))
        sizes = {
            v.name: TensorInfo(v.dtype, x.shape)
            for v, x in given.items()
            if isinstance(v.type, ir.TensorType)
        }
        env = infer_shapes(model.ir, sizes)
        executor = Executor(model, planned(model, env), env, device=device, check=True)
        outputs = executor.run({value.name: x for value, x in given.items()})
        assert_similar(list(expected), devices.to_host(list(outputs.values())), case)


def assert_pass_or_are_listed(cases, device):
    started, failed = devices.start(device), {}
    for case in cases:
        try:
            check_case(case, started)
        except Exception as error:
            failed[case.name] = " ".join(f"{type(error).__name__} {error}".split())[:220]
    listed = {c.name for c in cases if any(re.fullmatch(p, c.name) for p in KNOWN_FAILURES)}
    unlisted = [f"{name}: {error}" for name, error in failed.items() if name not in listed]
    assert not unlisted, "\n".join(unlisted)
    assert failed.keys() == listed


def test_every_case_of_a_native_operator_passes_or_is_listed(fake_cupy):
    """On numpy and on the stand-in in one test, since making the cases takes longest."""
    assert len(native_cases()) > 1000
    for device in ("cpu", "cuda"):
        assert_pass_or_are_listed(native_cases(), device)


@pytest.mark.parametrize("device", [CUPY], indirect=True)
@pytest.mark.parametrize("shard", range(SHARDS))
def test_so_does_every_case_on_a_gpu(device, shard):
    """CuPy compiles a kernel for each type and rank. Neighbours share them, and shards cores."""
    cases = native_cases()
    size = -(-len(cases) // SHARDS)
    assert_pass_or_are_listed(cases[shard * size :][:size], device)


def light_runs():
    """The stand-in has none of the compiled loops, so it takes only the quickest."""
    for name in sorted(path.stem for path in LIGHT.glob("*.onnx")):
        yield name, "numpy"
        yield pytest.param(name, "cupy", marks=pytest.mark.gpu)
    yield from ((name, "stand-in") for name in ("light_shufflenet", "light_squeezenet"))


@pytest.mark.parametrize(("name", "device"), list(light_runs()), indirect=["device"])
def test_light_model_gives_its_stored_answer(name, device, tmp_path):
    path = LIGHT / f"{name}.onnx"
    [image] = real_inputs(load_model(path).ir)
    count = np.prod(image.shape.numpy())
    feeds = {image.name: (np.arange(count) / count).astype(np.float32).reshape(image.shape.numpy())}
    expected = plain(onnx.load_tensor(path.with_name(f"{path.stem}_output_0.pb")))
    if path.stem == "light_squeezenet":
        # Its equal logits are so large that Softmax turns their rounding into the whole answer.
        model = onnx.load(path)
        model.graph.node[-1].op_type = "Identity"
        onnx.save(model, path := tmp_path / "logits.onnx")
        [expected] = onnxruntime.InferenceSession(path).run(None, feeds)
    ran = run(path, feeds, RunOptions(device=device, check=True))
    np.testing.assert_allclose(*ran.outputs.values(), expected, rtol=2e-3, atol=1e-7)
    assert not ran.summary.outside_arena
    assert not ran.summary.fallback_operators
