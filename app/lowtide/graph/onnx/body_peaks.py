"""The memory that the bodies of If, Loop and Scan need for their own values."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping

import onnx_ir as ir

from lowtide.graph.liveness import Block, block_liveness, walk_back
from lowtide.graph.onnx.control_flow import roles
from lowtide.graph.onnx.costs import ScratchRule, scratch_bytes
from lowtide.graph.onnx.flow_graph import FlowGraph, flow_graph
from lowtide.graph.onnx.operators import is_view, with_nested
from lowtide.graph.onnx.structure import bodies
from lowtide.graph.onnx.tensor_info import ShapeEnv


def body_peaks(
    graph: ir.Graph,
    env: ShapeEnv,
    constants: Collection[ir.Value],
    scratch: ScratchRule = scratch_bytes,
) -> dict[ir.Node, int]:
    """For each of the graph's nodes with bodies, the most bytes live inside it at any point.

    A nested body counts on top of what is live around it. Branches never run together, so they
    share. What the bodies capture from `graph` is counted there, not here.
    """
    owners = [node for node in graph if bodies(node)]
    if not owners:
        return {}
    flow = flow_graph(graph)
    live = block_liveness(flow.blocks)
    peaks = {}
    for node in owners:
        storage = _storage(node, env, constants)
        peaks[node] = max(
            _block_peak(
                flow.blocks[index], live[index].live_out, flow, _Held(storage, env), scratch
            )
            for index in flow.spans[node]
        )
    return peaks


class _Held:
    """The bytes behind a changing collection of values. Views of one storage count it once."""

    def __init__(self, storage: Mapping[ir.Value, ir.Value], env: ShapeEnv) -> None:
        self.env = env
        self.total_bytes = 0
        self._storage = storage
        self._holders: Counter[ir.Value] = Counter()

    def add(self, values: Iterable[ir.Value]) -> None:
        for owner in self._owners(values):
            self._holders[owner] += 1
            if self._holders[owner] == 1:
                self.total_bytes += self.env[owner].nbytes

    def remove(self, values: Iterable[ir.Value]) -> None:
        for owner in self._owners(values):
            self._holders[owner] -= 1
            if self._holders[owner] == 0:
                self.total_bytes -= self.env[owner].nbytes

    def _owners(self, values: Iterable[ir.Value]) -> Iterator[ir.Value]:
        return (self._storage[value] for value in values if value in self._storage)


def _block_peak(
    block: Block[ir.Value],
    live_out: frozenset[ir.Value],
    flow: FlowGraph,
    held: _Held,
    scratch: ScratchRule,
) -> int:
    held.add(live_out)
    peak = held.total_bytes
    for step in walk_back(block, live_out):
        held.add(step.dying)
        if (node := flow.nodes.get(step.instruction)) is not None:
            held.add(node.outputs)  # Also those that nobody reads.
            peak = max(peak, held.total_bytes + scratch(node, held.env))
            held.remove(node.outputs)
        held.remove(step.born)
        peak = max(peak, held.total_bytes)
    return peak


def _storage(
    owner: ir.Node, env: ShapeEnv, constants: Collection[ir.Value]
) -> dict[ir.Value, ir.Value]:
    """For each value that takes memory inside the node, the value whose bytes it uses."""
    storage: dict[ir.Value, ir.Value] = {}

    def allocate(values: Iterable[ir.Value]) -> None:
        storage.update((v, v) for v in values if v in env and v not in constants)

    for node in with_nested(owner):
        for body in bodies(node):
            allocate(set(body.inputs).difference(roles(node, body).slices))
        if node is owner:
            continue
        if not is_view(node):
            allocate(node.outputs)
            continue
        if (source := node.inputs[0]) is not None and source in storage:
            storage[node.outputs[0]] = storage[source]
        allocate(node.outputs[1:])
    return storage
