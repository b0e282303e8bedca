"""A joint graph as a cost graph, whose listed order is how PyTorch trains by default."""

from collections.abc import Iterator, Sequence
from typing import Any

from lowtide.torch.costs import scratch_bytes, seconds
from lowtide.torch.joint import Joint, Operator
from lowtide.torch.operators import is_repeatable
from lowtide.torch.tensors import size_bytes, traced

Document = dict[str, Any]

# Runs once, between the passes: it takes the results and gives their gradients. No node of
# PyTorch's can have this name.
BARRIER = "backward()"


def lower(joint: Joint) -> Document:
    sizes = {tangent.name: size_bytes(traced(tangent)) for tangent in joint.tangents}
    for operator in (*joint.forward, *joint.backward):
        sizes |= _sizes(operator)
    # Autograd holds the tangents until the backward pass returns.
    kept = (*joint.returned, *joint.values_behind([*joint.tangents, *joint.gradients]))
    return {
        "version": 1,
        "inputs": [node.name for node in joint.inputs],
        "outputs": [name for name in dict.fromkeys(kept) if name in sizes],
        "values": {name: {"bytes": size} for name, size in sizes.items()},
        "nodes": [*_forward(joint), _barrier(joint), *_backward(joint)],
    }


def _forward(joint: Joint) -> Iterator[Document]:
    """The caller keeps the first copy of an output, so a second would free nothing."""
    returned = frozenset(joint.returned)
    for operator, after in _effects_in_order(joint.forward):
        is_pinned = (
            joint.perishable.intersection(operator.reads) or returned & operator.makes.keys()
        )
        yield _node(operator, after, is_pinned=bool(is_pinned))


def _barrier(joint: Joint) -> Document:
    """Follows every forward operator. `after` need only name those that nothing reads."""
    results = joint.values_behind(joint.results)
    read = {name for operator in joint.forward for name in operator.reads}.union(results)
    return {
        "name": BARRIER,
        "op": "barrier",
        "inputs": list(results),
        "outputs": [tangent.name for tangent in joint.tangents],
        "cost": 0,
        "recompute": False,
        "after": [each.node.name for each in joint.forward if read.isdisjoint(each.makes)],
    }


def _backward(joint: Joint) -> Iterator[Document]:
    """An operator that no tangent reaches is held behind the barrier by name."""
    late = {tangent.name for tangent in joint.tangents}
    for operator, after in _effects_in_order(joint.backward):
        yield _node(operator, [*after, BARRIER] if late.isdisjoint(operator.reads) else after)
        late.update(operator.makes)


def _effects_in_order(operators: Sequence[Operator]) -> Iterator[tuple[Operator, list[str]]]:
    """What each must follow. Random operators keep their order, and so draw what eager draws."""
    previous: list[str] = []
    for operator in operators:
        if is_repeatable(operator.node):
            yield operator, []
        else:
            yield operator, previous
            previous = [operator.node.name]


def _node(operator: Operator, after: list[str], *, is_pinned: bool = False) -> Document:
    node = operator.node
    return {
        "name": node.name,
        "op": getattr(node.target, "__name__", str(node.target)),
        "inputs": list(operator.reads),
        "outputs": list(_sizes(operator)),
        "cost": seconds(node),
        "recompute": is_repeatable(node) and not is_pinned,
        "after": after,
    }


def _sizes(operator: Operator) -> dict[str, int]:
    """A kernel's scratch space is one more result, which nothing reads."""
    sizes = {name: size_bytes(value) for name, value in operator.makes.items()}
    if scratch := scratch_bytes(operator.node):
        sizes[f"{operator.node.name}.scratch"] = scratch
    return sizes
