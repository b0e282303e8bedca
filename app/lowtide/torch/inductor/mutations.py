"""Under Inductor a graph writes its mutated inputs back itself, but lowtide plans functional ones.

So the writes become results for planning, as they are without Inductor, and writes again after it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import fx

from lowtide.torch.operators import PASS
from lowtide.torch.private import InputMutationAOTOutput, tree_leaves


@dataclass(frozen=True)
class Functional:
    module: fx.GraphModule
    writes: Sequence[fx.Node]
    """What was taken out. The new contents are the module's first results."""

    @classmethod
    def of(cls, module: fx.GraphModule) -> Self:
        """A write that the backward pass makes stays, and the graph then can't be scheduled."""
        graph, copies = fx.Graph(), dict[fx.Node, fx.Node]()
        *nodes, output = module.graph.nodes
        writes = list(filter(_is_write_back, nodes))
        for node in nodes:
            if node not in writes:
                copies[node] = graph.node_copy(node, copies.__getitem__)
        results = [*(write.args[1] for write in writes), *tree_leaves(output.args)]
        roles = [InputMutationAOTOutput(write.args[0].meta["desc"]) for write in writes]
        returned = graph.output(fx.map_arg(results, copies.__getitem__))
        returned.meta["desc"] = [*roles, *tree_leaves(output.meta["desc"])]
        return cls(fx.GraphModule(module, graph), writes)

    def write_back(self, forward: fx.GraphModule) -> None:
        graph, output = forward.graph, forward.graph.output_node()
        inputs = {node.name: node for node in graph.find_nodes(op="placeholder")}
        results = tree_leaves(output.args)
        for write, contents in zip(self.writes, results, strict=False):
            with graph.inserting_before(output):
                target = inputs[write.all_input_nodes[0].name]
                graph.call_function(_COPY, (target, contents)).meta = dict(write.meta)
        output.args = (tuple(results[len(self.writes) :]),)
        forward.recompile()


_COPY = torch.ops.aten.copy_.default


def _is_write_back(node: fx.Node) -> bool:
    return (
        node.target is _COPY
        and node.all_input_nodes[0].op == "placeholder"
        and not node.meta.get(PASS, "").endswith("backward")
        and not node.users
    )
