"""AOTAutograd's joint graph of both passes, read as operators over named values.

A value is an input or a result that has storage of its own. Views are no operators here: whoever
reads one reads its base, and it is taken afresh from the base's latest copy.

The graph is functional. PyTorch writes a mutated input back once the forward pass has returned, so
an input is intact throughout that pass, and possibly not after it.
"""

import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor, fx
from torch.types import py_sym_types

from lowtide.torch.operators import (
    PASS,
    Composite,
    is_in_place,
    is_repeatable,
    is_replayable,
    is_size_query,
    is_view,
    traced,
    view_chain,
)
from lowtide.torch.private import InputMutationAOTOutput, tree_leaves


class Unschedulable(Exception):
    """The graph holds something that can't be moved safely."""


@dataclass(frozen=True)
class Operator:
    node: fx.Node
    reads: tuple[str, ...]
    makes: Mapping[str, object]
    """What was traced for each of its values."""


@dataclass(frozen=True)
class Joint:
    module: fx.GraphModule
    inputs: Sequence[fx.Node]
    tangents: Sequence[fx.Node]
    forward: Sequence[Operator]
    backward: Sequence[Operator]
    results: Sequence[object]
    """What the forward pass returns: new contents for mutated inputs, and the model's outputs."""
    gradients: Sequence[object]
    returned: tuple[str, ...]
    """The values behind the model's outputs, which the caller keeps."""
    exposed: Mapping[str, Tensor]
    """The tensors that the caller can reach between the passes: inputs and returned values."""
    mutated: frozenset[str]
    """The inputs that the step itself overwrites."""
    saved: Sequence[fx.Node]
    """What autograd saves of the other exposed tensors: each one itself, or views of it."""
    storage: Mapping[fx.Node, tuple[str, ...]]

    def values_behind(self, arguments: Iterable[object]) -> tuple[str, ...]:
        return _values_behind(self.storage, arguments)

    def can_rerun(self, operator: Operator) -> bool:
        """The caller keeps the first copy of an output, so a second would free nothing."""
        if isinstance(target := operator.node.target, Composite) and not target.is_worth_rerunning:
            return False
        gives_the_same = is_repeatable(operator.node) or is_replayable(operator.node)
        return gives_the_same and self.exposed.keys().isdisjoint(operator.makes)


def read_joint(module: fx.GraphModule, result_count: int) -> Joint:
    nodes = list(module.graph.nodes)
    for node in nodes:
        _check(node)
    placeholders = [node for node in nodes if node.op == "placeholder"]
    inputs = [node for node in placeholders if not _is_tangent(node)]
    outputs = tree_leaves(nodes[-1].args)
    results = outputs[:result_count]
    roles = tree_leaves(nodes[-1].meta["desc"])[:result_count]
    written_back = [_mutated_by(role) for role in roles]
    returned = [node for node, target in zip(results, written_back, strict=True) if not target]
    mutated = {node.name for node in inputs if _whole(node.meta["desc"]) in written_back}
    exposed = _exposed([*inputs, *returned])
    storage = _storage(nodes)
    operators = [_operator(storage, node) for node in nodes if _is_operator(node)]
    forward = _forward_nodes(nodes, results)
    return Joint(
        module=module,
        inputs=inputs,
        tangents=[node for node in placeholders if _is_tangent(node)],
        forward=[each for each in operators if each.node in forward],
        backward=[each for each in operators if each.node not in forward],
        results=results,
        gradients=outputs[result_count:],
        returned=_values_behind(storage, returned),
        exposed=exposed,
        mutated=frozenset(mutated),
        saved=_saved(nodes, forward, outputs[result_count:], exposed.keys() - mutated),
        storage=storage,
    )


def value_name(node: fx.Node) -> str:
    """The second result of `norm` is `norm.1`."""
    return f"{node.args[0]}.{node.args[1]}" if _is_part(node) else node.name


def _check(node: fx.Node) -> None:
    if is_in_place(node):
        raise Unschedulable(f"{node.target} works in place")
    if node.op in ("placeholder", "call_function"):
        for leaf in tree_leaves(traced(node)):
            if not isinstance(leaf, Tensor | int | float | None) and type(leaf) not in py_sym_types:
                raise Unschedulable(f"{node.name} is a {type(leaf).__name__}, not a tensor")


def _exposed(arguments: Iterable[object]) -> dict[str, Tensor]:
    bases = (view_chain(each)[-1] for each in arguments if isinstance(each, fx.Node))
    return {
        value_name(base): traced(base)
        for base in bases
        if base.op != "get_attr" and isinstance(traced(base), Tensor)
    }


def _saved(
    nodes: Sequence[fx.Node], forward: set[fx.Node], gradients: Iterable[object], bases: set[str]
) -> list[fx.Node]:
    """The forward pass's nodes over one of `bases` that the backward pass reads."""
    read = {source for node in nodes[:-1] if node not in forward for source in node.all_input_nodes}
    read.update(each for each in gradients if isinstance(each, fx.Node))
    crossing = read & forward
    return [n for n in nodes if n in crossing and value_name(view_chain(n)[-1]) in bases]


def _storage(nodes: Iterable[fx.Node]) -> dict[fx.Node, tuple[str, ...]]:
    """The values that reading each node needs: for a view, its base and any dynamic sizes."""
    storage: dict[fx.Node, tuple[str, ...]] = {}
    for node in nodes:
        if node.op == "get_attr" or is_view(node):
            storage[node] = _values_behind(storage, node.all_input_nodes)
        else:
            storage[node] = (value_name(node),)
    return storage


def _values_behind(
    storage: Mapping[fx.Node, tuple[str, ...]], arguments: Iterable[object]
) -> tuple[str, ...]:
    nodes = (argument for argument in arguments if isinstance(argument, fx.Node))
    return tuple(dict.fromkeys(name for node in nodes for name in storage[node]))


def _operator(storage: Mapping[fx.Node, tuple[str, ...]], node: fx.Node) -> Operator:
    result = traced(node)
    makes = (
        {f"{node.name}.{index}": part for index, part in enumerate(result)}
        if isinstance(result, tuple | list)
        else {node.name: result}
    )
    return Operator(node, _values_behind(storage, node.all_input_nodes), makes)


def _forward_nodes(nodes: Sequence[fx.Node], results: Iterable[object]) -> set[fx.Node]:
    """The inputs, those traced in the forward pass, and all that they and its results need.

    A size may be traced late, but autograd notes it in the forward pass and saves no tensor for it.
    """
    forward = {node for node in results if isinstance(node, fx.Node)}
    forward.update(node for node in nodes if node.op == "placeholder" and not _is_tangent(node))
    for node in reversed(nodes[:-1]):
        if node in forward or node.meta.get(PASS, "").endswith("forward"):
            forward.update((node, *node.all_input_nodes))
    return forward | {n for n in nodes if is_size_query(n) and n.args[0] in forward}


def _is_operator(node: fx.Node) -> bool:
    return node.op == "call_function" and not is_view(node) and not _is_part(node)


def _is_part(node: fx.Node) -> bool:
    source = node.args[0] if node.target is operator.getitem else None
    return isinstance(source, fx.Node) and source.target is not operator.getitem


def _is_tangent(node: fx.Node) -> bool:
    return str(node.target).startswith("tangents")


def _mutated_by(role: object) -> object:
    whole = _whole(role)
    return whole.mutated_input if isinstance(whole, InputMutationAOTOutput) else None


def _whole(role: object) -> object:
    """A tensor subclass enters the graph as its inner tensors, each with the outer as `base`."""
    while hasattr(role, "attr") and hasattr(role, "base"):
        role = role.base
    return role
