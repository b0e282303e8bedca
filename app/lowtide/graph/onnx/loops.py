"""The parts that the inputs and outputs of a Loop or a Scan play."""

from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir

from lowtide.graph.onnx.operators import is_standard
from lowtide.graph.onnx.tensor_info import ShapeEnv


@dataclass(frozen=True)
class Roles:
    every_trip: Sequence[ir.Value | None]
    """Node inputs that are read again on each trip: the trip count, the scanned tensors."""
    carried: Sequence[ir.Value]
    """Body inputs that one trip hands to the next."""
    slices: Sequence[ir.Value]
    """Body inputs that are windows on a scanned tensor."""
    finals: Sequence[ir.Value]
    """Node outputs that are the carried values after the last trip."""
    stacked: Sequence[ir.Value]
    """Node outputs that each trip adds a row to."""


def roles(node: ir.Node, body: ir.Graph) -> Roles:
    """An unfamiliar operator may read and write anything of its own on any trip."""
    inputs, outputs, formal = list(node.inputs), list(node.outputs), list(body.inputs)
    if is_standard(node) and node.op_type == "Loop":
        count = len(formal[2:])
        return Roles(inputs[:1], formal[1:], [], outputs[:count], outputs[count:])
    if is_standard(node) and node.op_type == "Scan":
        scanned = node.attributes.get_int("num_scan_inputs", 1)
        count = len(formal) - scanned
        return Roles(
            inputs[-scanned:], formal[:count], formal[count:], outputs[:count], outputs[count:]
        )
    return Roles(inputs, formal, [], [], outputs)


def trips(node: ir.Node, body: ir.Graph, env: ShapeEnv) -> int:
    """How often the body runs; once if nothing tells."""
    parts = roles(node, body)
    source = next(iter(parts.every_trip), None)
    driver = None if source is None else env.get(source)
    if node.op_type == "Scan" and driver and driver.rank:
        return driver.shape[(node.attributes.get_ints("scan_input_axes") or [0])[0] % driver.rank]
    if node.op_type != "Loop":
        return 1
    for value in parts.stacked:
        if (info := env.get(value)) and info.rank:
            return info.shape[0]
    if driver and driver.data is not None and driver.elements == 1:
        limit = int(driver.data.item())
        # Exporters write a while loop as a for loop to the largest integer.
        return max(0, limit) if limit < 2**31 - 1 else 1
    return 1
