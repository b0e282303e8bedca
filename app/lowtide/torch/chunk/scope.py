"""What the search for regions knows of a joint graph, whatever the policy."""

import operator
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, cached_property
from itertools import pairwise

import sympy
import torch
from torch import SymInt, Tensor, fx

from lowtide.torch.call import Call, call_of, is_tensor
from lowtide.torch.chunk.cuts import Bindings, Cut, size_of
from lowtide.torch.chunk.linearity import Factors, scalar_factors
from lowtide.torch.chunk.rules import Split, split_at
from lowtide.torch.fusion import UNFUSED, Fusion, is_draw
from lowtide.torch.joint import Joint, value_name
from lowtide.torch.operators import (
    concrete,
    is_repeatable,
    is_size_query,
    is_view,
    size_bytes,
    traced,
    view_chain,
)
from lowtide.torch.snapshots import Snapshots

Value = tuple[fx.Node, int]
"""A result of an operator, or an input. Views are no values of their own."""


def result_of(node: fx.Node) -> Value:
    """The call that a tensor's node stands for, and which of its results it is."""
    if node.target is operator.getitem:
        source, index = node.args
        assert isinstance(source, fx.Node)
        assert isinstance(index, int)
        return source, index
    return node, 0


def views_behind(operand: fx.Node) -> list[Value]:
    """The views that lead from a value to this tensor, the last one first."""
    return [result_of(view) for view in view_chain(operand)[:-1] if is_tensor(view)]


def symbols_of(graph: fx.Graph) -> dict[sympy.Symbol, fx.Node]:
    """The node that gives each dynamic size of the inputs."""
    queries = (n for n in graph.nodes if is_size_query(n) and n.args[0].op == "placeholder")
    numbers = (*queries, *graph.find_nodes(op="placeholder"))
    sizes = {size_of(traced(node)): node for node in numbers if isinstance(traced(node), SymInt)}
    return {size: node for size, node in sizes.items() if isinstance(size, sympy.Symbol)}


class Scope:
    def __init__(self, joint: Joint, snapshots: Snapshots, fusion: Fusion = UNFUSED) -> None:
        self.joint, self.snapshots, self.fusion = joint, snapshots, fusion
        self.nodes: list[fx.Node] = list(joint.module.graph.nodes)
        self.position = {node: at for at, node in enumerate(self.nodes)}
        self.backward = frozenset(each.node for each in joint.backward)
        self.operators = self.backward.union(each.node for each in joint.forward)
        self.symbols = symbols_of(joint.module.graph)
        self.hints: Bindings = {it: concrete(traced(node)) for it, node in self.symbols.items()}
        self.call = cache(self._call)
        self.split = cache(self._split)
        self.base = cache(lambda node: result_of(view_chain(node)[-1]))
        self.seconds = cache(fusion.seconds)
        self.size_bytes = cache(self._size_bytes)

    @cached_property
    def factors(self) -> Factors:
        return scalar_factors(self.nodes, self.joint.tangents, self.backward)

    @cached_property
    def readers(self) -> defaultdict[Value, list[tuple[fx.Node, fx.Node]]]:
        """Each operator that reads a value, with the view that it reads. The output is one too."""
        readers = defaultdict(list)
        for node in self.nodes:
            if node in self.operators or node.op == "output":
                for operand in filter(is_tensor, node.all_input_nodes):
                    readers[self.base(operand)].append((node, operand))
        return readers

    @cached_property
    def predecessors(self) -> dict[fx.Node, list[fx.Node]]:
        """What each node reads and, for one with an effect, the effect before it."""
        found = {node: node.all_input_nodes for node in self.nodes}
        effects = [n for n in self.nodes if n in self.operators and not is_repeatable(n)]
        found |= {b: [*found[b], a] for a, b in pairwise(effects)}
        return found

    def values_of(self, node: fx.Node) -> Iterator[Value]:
        results = traced(node)
        count = len(results) if isinstance(results, tuple | list) else 1
        return ((node, index) for index in range(count))

    def tensor(self, value: Value) -> Tensor:
        results = traced(value[0])
        tensor: Tensor = results[value[1]] if isinstance(results, tuple | list) else results
        return tensor

    def has_snapshot(self, operand: fx.Node) -> bool:
        """The caller may change it between the passes, so a rerun must read a copy."""
        return value_name(view_chain(operand)[-1]) in self.snapshots.copied_bytes

    def _size_bytes(self, value: Value) -> int:
        return size_bytes(self.tensor(value))

    def _call(self, node: fx.Node) -> Call | None:
        """None for a node that no loop may hold."""
        call = call_of(node)
        if call is None or not is_repeatable(node):
            return None
        # A draw has no pieces. Outside, it is fused into its reader, which is mostly a mask.
        if any(is_draw(source) and source in self.fusion.fused for source in node.all_input_nodes):
            return None
        read = (traced(source) for source in node.all_input_nodes)
        made = (result for result in call.results if isinstance(result, Tensor))
        is_reinterpreted = is_view(node) and "dtype" in call.arguments
        return call if all(map(self._is_plain, (*read, *made))) and not is_reinterpreted else None

    def _is_plain(self, value: object) -> bool:
        """A dense tensor or an integer, whose sizes follow from the inputs'."""
        if isinstance(value, SymInt):
            size = size_of(value)
            return isinstance(size, int) or size.free_symbols <= self.symbols.keys()
        if isinstance(value, Tensor):
            sizes = (*value.shape, *value.stride()) if value.layout == torch.strided else [None]
            return all(map(self._is_plain, sizes))
        return isinstance(value, int)

    def _split(self, node: fx.Node, port: int, cut: Cut) -> Split | None:
        call = self.call(node)
        return split_at(call, port, cut) if call else None
