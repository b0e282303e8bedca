"""Runs a test on numpy, on the stand-in for CuPy and, under the marker `gpu`, on CuPy itself."""

import sys

import onnx
import onnx_ir as ir
import pytest

from lowtide.contract.errors import BadInput
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.loader.normal_form import normalize
from lowtide.runtime import devices
from lowtide.runtime.executor import Executor, unplanned
from tests.gpu import stand_in

CUPY = pytest.param("cupy", marks=pytest.mark.gpu)


@pytest.fixture
def fake_cupy(monkeypatch):
    for name, module in stand_in.MODULES.items():
        monkeypatch.setitem(sys.modules, name, module)
    # Poisoning a GPU's 64 MiB would take longer than most cases do.
    monkeypatch.setattr("lowtide.runtime.kernels.call._GPU_BYTES", 1 << 20)
    return stand_in.cupy


@pytest.fixture(params=["numpy", "stand-in", CUPY])
def device(request):
    """The name to give lowtide."""
    if request.param == "stand-in":
        request.getfixturevalue("fake_cupy")
    elif request.param == "cupy":
        try:
            devices.namespace("cuda")
        except BadInput as error:
            pytest.skip(str(error))
    return "cpu" if request.param == "numpy" else "cuda"


on_cuda = pytest.mark.parametrize("device", ["stand-in", CUPY], indirect=True)
"""For a test that would show nothing on numpy."""


def one_node(op, *inputs, **attributes):
    feeds = {f"x{at}": x for at, x in enumerate(inputs)}
    return onnx.helper.make_node(op, feeds, ["y"], **attributes), feeds


def answers(node, feeds, device, opset=23):
    """With no shapes inferred, so that nothing but the kernel can refuse an operand."""
    inputs, outputs = ([onnx.ValueInfoProto(name=n) for n in ns] for ns in (feeds, node.output))
    graph = onnx.helper.make_graph([node], "node", inputs, outputs)
    imports = [onnx.helper.make_opsetid("", opset)]
    model = OnnxModel(ir.from_proto(onnx.helper.make_model(graph, opset_imports=imports)))
    normalize(model.ir)
    executor = Executor(model, unplanned(model), {}, device=devices.start(device))
    return devices.to_host(list(executor.run(feeds).values()))
