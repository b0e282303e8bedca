"""Lowers a joint graph to a cost graph, whose listed order is how PyTorch trains by default."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import Any

from lowtide.torch.costs import scratch_bytes, seconds
from lowtide.torch.joint import Joint, Operator
from lowtide.torch.operators import is_repeatable, size_bytes, traced
from lowtide.torch.snapshots import Snapshots

Document = dict[str, Any]

# Runs once, between the passes: it takes the results and gives their gradients. No node of
# PyTorch's can have this name.
BARRIER = "backward()"


def lower(joint: Joint, snapshots: Snapshots) -> Document:
    nodes = [*_forward(joint, snapshots), _barrier(joint), *_backward(joint, snapshots)]
    sizes = {tangent.name: size_bytes(traced(tangent)) for tangent in joint.tangents}
    for operator in (*joint.forward, *joint.backward):
        sizes |= _sizes(operator)
    copies = {_copy_of(name): name for name in snapshots.copied_bytes}
    read = {name for node in nodes for name in node["inputs"]}
    sizes |= {copy: snapshots.copied_bytes[name] for copy, name in copies.items() if copy in read}
    # Autograd holds the tangents until the backward pass returns.
    kept = (*joint.returned, *joint.values_behind([*joint.tangents, *joint.gradients]))
    return {
        "version": 1,
        "inputs": [node.name for node in joint.inputs],
        "outputs": [name for name in dict.fromkeys(kept) if name in sizes],
        "values": {name: {"bytes": size} for name, size in sizes.items()},
        "nodes": list(_with_copies(nodes, copies)),
    }


def _forward(joint: Joint, snapshots: Snapshots) -> Iterator[Document]:
    for operator, after in _effects_in_order(joint.forward):
        can_rerun = joint.can_rerun(operator) and operator.node not in snapshots.pinned
        copied = snapshots.copied_bytes if can_rerun else {}
        yield _node(operator, after, copied, can_rerun=can_rerun)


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


def _backward(joint: Joint, snapshots: Snapshots) -> Iterator[Document]:
    """An operator that no tangent reaches is held behind the barrier by name."""
    late = {tangent.name for tangent in joint.tangents}
    copied = joint.mutated.intersection(snapshots.copied_bytes)
    for operator, after in _effects_in_order(joint.backward):
        waits = [*after, BARRIER] if late.isdisjoint(operator.reads) else after
        yield _node(operator, waits, copied, can_rerun=is_repeatable(operator.node))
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


def _with_copies(nodes: Iterable[Document], originals: Mapping[str, str]) -> Iterator[Document]:
    """Lists each copy before its first reader. `originals` has the value that each is a copy of.

    A copy that no rerun reads is never made, so it is given no cost.
    """
    pending = dict(originals)
    for node in nodes:
        for copy in filter(pending.__contains__, node["inputs"]):
            yield {
                "name": copy,
                "op": "snapshot",
                "inputs": [pending.pop(copy)],
                "outputs": [copy],
                "cost": 0,
                "recompute": False,
            }
        yield node


def _copy_of(name: str) -> str:
    return f"{name}.snapshot"


def _node(
    operator: Operator, after: list[str], copied: Container[str], *, can_rerun: bool
) -> Document:
    node = operator.node
    return {
        "name": node.name,
        "op": getattr(node.target, "__name__", str(node.target)),
        "inputs": [_copy_of(name) if name in copied else name for name in operator.reads],
        "outputs": list(_sizes(operator)),
        "cost": seconds(node),
        "recompute": can_rerun,
        "after": after,
    }


def _sizes(operator: Operator) -> dict[str, int]:
    """A kernel's scratch space is one more result, which nothing reads."""
    sizes = {name: size_bytes(value) for name, value in operator.makes.items()}
    if scratch := scratch_bytes(operator.node):
        sizes[f"{operator.node.name}.scratch"] = scratch
    return sizes
