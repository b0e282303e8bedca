"""The parts of a model: its inputs, its graphs, its tensors and the names in it."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import onnx_ir as ir

UNLISTED_WEIGHTS_IR_VERSION = 4
"""Before it, a file lists its weights as inputs. A loaded model never does."""

_BODY_TYPES = (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS)
_SCOPES = "pkg.torch.onnx.name_scopes"
"""As in `['', 'encoder', 'encoder.layer.3', 'add_4']`: the modules around a call, then the call."""

_QUOTED = re.compile(r"'([^']*)'")


def real_inputs(model: ir.Model) -> list[ir.Value]:
    """The inputs that a caller must feed."""
    return [value for value in model.graph.inputs if not value.is_initializer()]


def defaulted_inputs(model: ir.Model) -> list[ir.Value]:
    """The inputs with a default. A caller may feed them any values, in any shape that fits."""
    return [value for value in model.graph.inputs if value.is_initializer()]


def is_weight(value: ir.Value) -> bool:
    """Whether it is an initializer that no caller can override."""
    return value.is_initializer() and not value.is_graph_input()


def name_of(value: ir.Value) -> str:
    return value.name or ""


def results_of(node: ir.Node) -> list[ir.Value]:
    """Its outputs, without the optional ones that are not asked for, which have no name."""
    return [value for value in node.outputs if value.name]


def bodies(node: ir.Node) -> list[ir.Graph]:
    found: list[ir.Graph] = []
    # Every walk asks this of every node, and the plain dict is several times as fast to iterate.
    for attribute in node.attributes.data.values():
        if (kind := attribute.type) in _BODY_TYPES and not attribute.is_ref():
            found += [attribute.as_graph()] if kind == _BODY_TYPES[0] else attribute.as_graphs()
    return found


def graphs_within(graph: ir.Graph) -> Iterator[ir.Graph]:
    """The graph itself, then its bodies at every depth, each after the graph around it."""
    pending = [graph]
    while pending:
        yield (current := pending.pop())
        pending += (body for node in current for body in bodies(node))


def all_graphs(model: ir.Model) -> Iterator[ir.Graph]:
    yield from graphs_within(model.graph)
    for function in model.functions.values():
        yield from graphs_within(function.graph)


def values_of(graph: ir.Graph) -> list[ir.Value]:
    """Those that it defines, each once, and none of its bodies'."""
    made = (value for node in graph for value in results_of(node))
    return list(dict.fromkeys([*graph.inputs, *graph.initializers.values(), *made]))


def copy_node(
    node: ir.Node,
    inputs: Sequence[ir.Value | None],
    outputs: Sequence[ir.Value],
    name: str | None,
    attributes: Mapping[str, ir.Attr] | None = None,
) -> ir.Node:
    """The same operator on other values. Its bodies are cloned, and its metadata is left out."""
    return ir.Node(
        node.domain,
        node.op_type,
        inputs,
        map(_copy_attribute, (node.attributes if attributes is None else attributes).values()),
        overload=node.overload,
        outputs=outputs,
        version=node.version,
        name=name,
    )


def _copy_attribute(attribute: ir.Attr) -> ir.Attr:
    clone = partial(ir.Graph.clone, allow_outer_scope_values=True)
    if attribute.type == ir.AttributeType.GRAPH:
        return ir.AttrGraph(attribute.name, clone(attribute.as_graph()))
    if attribute.type == ir.AttributeType.GRAPHS:
        return ir.AttrGraphs(attribute.name, list(map(clone, attribute.as_graphs())))
    return attribute


class FreshNames:
    """Makes names for new nodes and values that clash with none in a graph or its bodies."""

    def __init__(self, graph: ir.Graph) -> None:
        self._taken: set[str | None] = set()
        self._counts: Counter[str] = Counter()
        for scope in graphs_within(graph):
            self._taken.update(scope.initializers, (value.name for value in scope.inputs))
            for node in scope:
                self._taken.update([node.name], (value.name for value in node.outputs))

    def like(self, stem: str) -> str:
        """`stem` if it is free, else `stem` with a number."""
        name = stem
        while name in self._taken:
            self._counts[stem] += 1
            name = f"{stem}.{self._counts[stem]}"
        self._taken.add(name)
        return name


def module_paths(model: ir.Model) -> dict[str, str]:
    """The PyTorch module that each node came from, by node name. The root's path is empty."""
    return {
        node.name: scopes[-2]
        for node in model.graph
        if node.name and len(scopes := _QUOTED.findall(node.metadata_props.get(_SCOPES, ""))) > 1
    }
