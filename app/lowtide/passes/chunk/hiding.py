"""Which nodes a policy hides: their outputs exist only in pieces, inside loops."""

from collections.abc import Set
from itertools import accumulate

import onnx_ir as ir

from lowtide.graph.onnx.operators import ELEMENTWISE
from lowtide.passes.chunk.dataflow import Dataflow


def hidden_nodes(flow: Dataflow, keep_bytes: int, bridging: float) -> frozenset[ir.Node]:
    """The large ones, those that bridge a large one to its distant readers, and fused ones."""
    hidden = {node for node in flow.nodes if flow.output_bytes[node] > keep_bytes}
    work_before = [0.0, *accumulate(flow.work[node] for node in flow.nodes)]
    remaking: dict[ir.Node, float] = {}
    bridged_to = 0
    for position, node in enumerate(flow.nodes):
        sources = [remaking[source] for source in flow.sources[node] if source in remaking]
        if position < bridged_to and sources and node not in flow.measures:
            hidden.add(node)
        if node in hidden:
            remaking[node] = flow.work[node] + max(sources, default=0.0)
            meeting = flow.meeting_point[node]
            between = work_before[meeting] - work_before[position + 1]
            if flow.output_bytes[node] > keep_bytes and meeting < len(flow.nodes):
                spans = between <= bridging * remaking[node]
                bridged_to = max(bridged_to, meeting if spans else 0)
    for node in flow.nodes:
        follows = node not in hidden and not hidden.isdisjoint(flow.sources[node])
        if follows and _has_epilogue(flow, node):
            hidden.add(node)
    return frozenset(hidden.difference(value.producer() for value in flow.graph.outputs))


def widest_behind(flow: Dataflow, hidden: Set[ir.Node]) -> dict[ir.Node, int]:
    """For each node that could root a loop, the most bytes that the loop could cut into pieces."""
    behind: dict[ir.Node, int] = {}
    for node in flow.nodes:
        widest_bytes = flow.scratch_bytes[node]
        for source in flow.sources[node]:
            if source in hidden or source in flow.measures:
                widest_bytes = max(widest_bytes, behind[source], flow.output_bytes[source])
        behind[node] = widest_bytes
    return {
        node: widest_bytes
        for node, widest_bytes in behind.items()
        if 0 < flow.output_bytes[node] < widest_bytes
        and (flow.scratch_bytes[node] or not hidden.isdisjoint(flow.sources[node]))
    }


def _has_epilogue(flow: Dataflow, node: ir.Node) -> bool:
    """Whether only a bias or an activation reads it, which a runtime would fuse into it."""
    readers = list(flow.data_readers(node))
    if len(readers) != 1 or readers[0].op_type not in ELEMENTWISE or not flow.output_bytes[node]:
        return False
    return all(v.producer() is node or flow.sizes.is_constant(v) for v in flow.reads[readers[0]])
