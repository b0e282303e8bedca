"""AOTAutograd's joint graph of both passes, read as operators over named values.

A value is an input or a result that has storage of its own. Views are no operators here: whoever
reads one reads its base, and it is taken afresh from the base's latest copy.

The graph is functional. PyTorch writes a mutated input back once the forward pass has returned, so
an input is intact throughout that pass, and possibly not after it.
"""

import operator
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor, fx
from torch._functorch._aot_autograd.descriptors import InputMutationAOTOutput
from torch._prims_common import is_contiguous_or_false
from torch.types import py_sym_types
from torch.utils._pytree import tree_leaves

from lowtide.torch.operators import is_in_place, is_view
from lowtide.torch.tensors import size_bytes, traced

# An input this small is copied for the backward pass, and the copy is not worth planning for.
_SNAPSHOT_BYTES = 64 << 10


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
    snapshots: frozenset[str]
    """Inputs that may change, and that the backward pass reads from a copy."""
    perishable: frozenset[str]
    """Inputs that do change, and that only the forward pass can read."""
    storage: Mapping[fx.Node, tuple[str, ...]]

    def values_behind(self, arguments: Iterable[object]) -> tuple[str, ...]:
        return _values_behind(self.storage, arguments)


def read_joint(module: fx.GraphModule, result_count: int, static: Collection[int]) -> Joint:
    """`static` holds the positions of the inputs that are parameters or buffers."""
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
    snapshots = _snapshots(inputs, mutated, set(static))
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
        snapshots=snapshots,
        perishable=frozenset(mutated - snapshots),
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


def _snapshots(inputs: Sequence[fx.Node], mutated: set[str], static: set[int]) -> frozenset[str]:
    """The small inputs that the step overwrites, or that the caller may before `backward()`."""
    return frozenset(
        node.name
        for position, node in enumerate(inputs)
        if (node.name in mutated or position not in static) and _is_copyable(node)
    )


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
    """Those traced in the forward pass, and all that they and its results need."""
    forward = {node for node in results if isinstance(node, fx.Node)}
    for node in reversed(nodes[:-1]):
        if node in forward or node.meta.get("partitioner_tag", "").endswith("forward"):
            forward.update((node, *node.all_input_nodes))
    return forward


def _is_operator(node: fx.Node) -> bool:
    return node.op == "call_function" and not is_view(node) and not _is_part(node)


def _is_part(node: fx.Node) -> bool:
    source = node.args[0] if node.target is operator.getitem else None
    return isinstance(source, fx.Node) and source.target is not operator.getitem


def _is_tangent(node: fx.Node) -> bool:
    return str(node.target).startswith("tangents")


def _is_copyable(node: fx.Node) -> bool:
    """A copy of a tensor with gaps would have other strides, which its views may rely on."""
    value = traced(node)
    return (
        isinstance(value, Tensor)
        and size_bytes(value) <= _SNAPSHOT_BYTES
        and is_contiguous_or_false(value)
    )


def _mutated_by(role: object) -> object:
    whole = _whole(role)
    return whole.mutated_input if isinstance(whole, InputMutationAOTOutput) else None


def _whole(role: object) -> object:
    """A tensor subclass enters the graph as its inner tensors, each with the outer as `base`."""
    while hasattr(role, "attr") and hasattr(role, "base"):
        role = role.base
    return role
