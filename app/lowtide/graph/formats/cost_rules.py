"""The rules that tie a cost graph's names together."""

from collections.abc import Container, Iterator, Mapping
from dataclasses import replace

from lowtide.contract.errors import BadInput
from lowtide.graph.buffers import MAX_TOTAL_BYTES
from lowtide.graph.costs import CostGraph, Node
from lowtide.graph.formats.text import quoted


def check_references(graph: CostGraph) -> None:
    """Every name means one thing, and everything that is named exists."""
    nodes: set[str] = set()
    available = set(graph.inputs)
    for node in graph.nodes:
        if node.name in nodes:
            raise BadInput(f"Two nodes are named {quoted(node.name)}. Rename one.")
        nodes.add(node.name)
        _check_outputs(graph, node, available)
    for node in graph.nodes:
        _check_needs(node, available, nodes)
    for name in graph.outputs:
        if name not in available:
            raise BadInput(f"No node makes the output {quoted(name)}. Add one, or drop the output.")
    if sum(value.size_bytes for value in graph.values.values()) > MAX_TOTAL_BYTES:
        raise BadInput("The values' sizes add up to more than 64 PiB. Give sizes in bytes.")


def in_runnable_order(graph: CostGraph) -> CostGraph:
    """The listed order, with any node that is needed early moved ahead of what needs it."""
    nodes = {node.name: node for node in graph.nodes}
    maker = {value: node.name for node in graph.nodes for value in node.outputs}

    def needs(node: Node) -> Iterator[str]:
        yield from (maker[value] for value in node.inputs if value in maker)
        yield from node.after

    done: dict[str, Node] = {}
    for node in graph.nodes:
        path = {node.name: needs(node)}
        stack = [node.name]
        while stack:
            needed = next((name for name in path[stack[-1]] if name not in done), None)
            if needed is None:
                name = stack.pop()
                del path[name]
                done[name] = nodes[name]
            elif needed in path:
                raise _cycle(path, needed)
            else:
                path[needed] = needs(nodes[needed])
                stack.append(needed)
    return replace(graph, nodes=tuple(done.values()))


def _check_outputs(graph: CostGraph, node: Node, available: set[str]) -> None:
    inputs = frozenset(node.inputs)
    for name in node.outputs:
        if name not in graph.values:
            raise BadInput(
                f'Node {quoted(node.name)} makes {quoted(name)}, which is missing from "values". '
                "Add it there with its size."
            )
        if name in available:
            raise BadInput(
                f"Node {quoted(node.name)} makes {quoted(name)}, which is already an input or "
                "made elsewhere. Give each result a name of its own."
            )
        if (base := graph.values[name].alias_of) is not None and base not in inputs:
            raise BadInput(
                f"Value {quoted(name)} is an alias of {quoted(base)}, which its node "
                f"{quoted(node.name)} does not read. Add that to the node's inputs."
            )
        available.add(name)


def _check_needs(node: Node, values: Container[str], nodes: Container[str]) -> None:
    for name in node.inputs:
        if name not in values:
            raise BadInput(
                f"Node {quoted(node.name)} reads {quoted(name)}, which is missing: no node makes "
                'it. Add its node, or list it in the graph\'s "inputs".'
            )
    for name in node.after:
        if name not in nodes:
            raise BadInput(
                f"Node {quoted(node.name)} must run after {quoted(name)}, which is not a node. "
                'Use node names in "after".'
            )


def _cycle(path: Mapping[str, object], start: str) -> BadInput:
    names = list(path)
    loop = names[names.index(start) :]
    shown = [*map(quoted, loop[:6]), *(["..."] if len(loop) > 6 else []), quoted(start)]
    return BadInput(f"The graph has a cycle: {' needs '.join(shown)}. Remove one of these edges.")
