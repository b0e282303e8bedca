"""Decides which tensors are materialized under a policy.

A node is *virtual* if its outputs never exist whole, but only in pieces inside loops.
"""

from collections.abc import Set
from itertools import accumulate

import onnx_ir as ir

from lowtide.graph.onnx.traits import Trait
from lowtide.passes.chunk.scope import Scope


def virtual_nodes(scope: Scope, keep_bytes: int, bridging: float) -> frozenset[ir.Node]:
    """Nodes with large outputs, their bridges, and nodes that a runtime fuses into their reader."""
    large = {node for node in scope.nodes if scope.output_bytes[node] > keep_bytes}
    virtual = _with_bridges(scope, large, bridging)
    for node in scope.nodes:
        follows = node not in virtual and not virtual.isdisjoint(scope.sources[node])
        if follows and _has_epilogue(scope, node):
            virtual.add(node)
    return frozenset(virtual.difference(value.producer() for value in scope.graph.outputs))


def widest_behind(scope: Scope, virtual: Set[ir.Node]) -> dict[ir.Node, int]:
    """For each node that could root a loop, the most bytes that the loop could cut into pieces."""
    behind: dict[ir.Node, int] = {}
    for node in scope.nodes:
        widest_bytes = scope.scratch_bytes[node]
        for source in scope.sources[node]:
            if source in virtual or source in scope.shape_arithmetic:
                widest_bytes = max(widest_bytes, behind[source], scope.output_bytes[source])
        behind[node] = widest_bytes
    return {
        node: widest_bytes
        for node, widest_bytes in behind.items()
        if 0 < scope.output_bytes[node] < widest_bytes
        and (scope.scratch_bytes[node] or not virtual.isdisjoint(scope.sources[node]))
    }


def _with_bridges(scope: Scope, large: Set[ir.Node], bridging: float) -> set[ir.Node]:
    """Adds the nodes between a large node and its post-dominator, if `Policy.bridging` allows."""
    virtual = set(large)
    work_before = [0.0, *accumulate(scope.work[node] for node in scope.nodes)]
    recompute_work: dict[ir.Node, float] = {}
    bridged_to = 0
    for position, node in enumerate(scope.nodes):
        behind = [recompute_work[each] for each in scope.sources[node] if each in recompute_work]
        if position < bridged_to and behind and node not in scope.shape_arithmetic:
            virtual.add(node)
        if node in virtual:
            recompute_work[node] = scope.work[node] + max(behind, default=0.0)
        if node in large and (join := scope.post_dominator[node]) < len(scope.nodes):
            between = work_before[join] - work_before[position + 1]
            if between <= bridging * recompute_work[node]:
                bridged_to = max(bridged_to, join)
    return virtual


def _has_epilogue(scope: Scope, node: ir.Node) -> bool:
    """Whether only a bias or an activation reads it, which a runtime would fuse into it."""
    readers = list(scope.data_readers(node))
    if (
        len(readers) != 1
        or readers[0].op_type not in Trait.ELEMENTWISE.op_types
        or not scope.output_bytes[node]
    ):
        return False
    return all(v.producer() is node or scope.sizes.is_constant(v) for v in scope.reads[readers[0]])
