"""ONNX models of any depth."""

import runpy
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

_EXAMPLE = Path(__file__).parents[2] / "examples" / "transformer.py"
_CHANNELS = 8


def transformer(layers: int) -> onnx.ModelProto:
    return runpy.run_path(str(_EXAMPLE))["build"](batch=2, sequence=256, layers=layers)


def residual(layers: int) -> onnx.ModelProto:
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


STACKS: dict[str, Callable[[int], onnx.ModelProto]] = {
    build.__name__: build for build in (transformer, residual, calls)
}
