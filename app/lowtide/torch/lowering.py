"""Lowers a joint graph to a cost graph, whose listed order is how PyTorch trains by default."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from lowtide.graph.costs import CostGraph, Node, Value
from lowtide.torch.costs import seconds
from lowtide.torch.generators import state_bytes, state_name
from lowtide.torch.joint import Joint, Operator
from lowtide.torch.operators import is_repeatable, is_replayable, size_bytes, traced
from lowtide.torch.scratch import scratch_bytes
from lowtide.torch.snapshots import Snapshots

# Runs once, between the passes: it takes the results and gives their gradients. No node of
# PyTorch's can have this name.
BARRIER = "backward()"


@dataclass(frozen=True)
class _Copy:
    """What only a rerun needs: a snapshot of a value, or of a generator's state."""

    reads: tuple[str, ...]
    size_bytes: int


def lower(joint: Joint, snapshots: Snapshots) -> CostGraph:
    nodes = [*_forward(joint, snapshots), _barrier(joint), *_backward(joint, snapshots)]
    sizes = {tangent.name: size_bytes(traced(tangent)) for tangent in joint.tangents}
    for operator in (*joint.forward, *joint.backward):
        sizes |= _sizes(operator)
    copies = _copies(joint, snapshots)
    read = {name for node in nodes for name in node.inputs}
    sizes |= {name: copy.size_bytes for name, copy in copies.items() if name in read}
    # Autograd holds the tangents until the backward pass returns.
    kept = (*joint.returned, *joint.values_behind([*joint.tangents, *joint.gradients]))
    return CostGraph(
        inputs=tuple(node.name for node in joint.inputs),
        outputs=tuple(name for name in dict.fromkeys(kept) if name in sizes),
        values={name: Value(size) for name, size in sizes.items()},
        nodes=tuple(_with_copies(nodes, copies)),
    )


def _forward(joint: Joint, snapshots: Snapshots) -> Iterator[Node]:
    for operator, after in _effects_in_order(joint.forward):
        can_rerun = joint.can_rerun(operator) and operator.node not in snapshots.pinned
        copied = snapshots.copied_bytes if can_rerun else {}
        yield _node(operator, after, copied, can_rerun=can_rerun)


def _barrier(joint: Joint) -> Node:
    """Follows every forward operator. `after` need only name those that nothing reads."""
    results = joint.values_behind(joint.results)
    read = {name for operator in joint.forward for name in operator.reads}.union(results)
    tangents = tuple(tangent.name for tangent in joint.tangents)
    after = tuple(each.node.name for each in joint.forward if read.isdisjoint(each.makes))
    return Node(BARRIER, "barrier", results, tangents, cost=0, recompute=False, after=after)


def _backward(joint: Joint, snapshots: Snapshots) -> Iterator[Node]:
    """An operator that no tangent reaches is held behind the barrier by name."""
    late = {tangent.name for tangent in joint.tangents}
    copied = joint.mutated.intersection(snapshots.copied_bytes)
    for operator, after in _effects_in_order(joint.backward):
        waits = [*after, BARRIER] if late.isdisjoint(operator.reads) else after
        yield _node(operator, waits, copied, can_rerun=is_repeatable(operator.node))
        late.update(operator.makes)


def _effects_in_order(operators: Sequence[Operator]) -> Iterator[tuple[Operator, list[str]]]:
    """What each must follow. Random operators first run in order, and so draw as in eager."""
    previous: list[str] = []
    for operator in operators:
        if is_repeatable(operator.node):
            yield operator, []
        else:
            yield operator, previous
            previous = [operator.node.name]


def _copies(joint: Joint, snapshots: Snapshots) -> dict[str, _Copy]:
    values = {_copy_of(name): _Copy((name,), size) for name, size in snapshots.copied_bytes.items()}
    random = (each.node for each in joint.forward if is_replayable(each.node))
    return values | {state_name(node): _Copy((), state_bytes(node)) for node in random}


def _with_copies(nodes: Iterable[Node], copies: Mapping[str, _Copy]) -> Iterator[Node]:
    """Lists each copy before its first reader.

    A copy that no rerun reads is never made, so it is given no cost.
    """
    pending = dict(copies)
    for node in nodes:
        for copy in filter(pending.__contains__, node.inputs):
            yield Node(copy, "snapshot", pending.pop(copy).reads, (copy,), cost=0, recompute=False)
        yield node


def _copy_of(name: str) -> str:
    return f"{name}.snapshot"


def _node(operator: Operator, after: list[str], copied: Container[str], *, can_rerun: bool) -> Node:
    node = operator.node
    state = [state_name(node)] if can_rerun and is_replayable(node) else []
    return Node(
        name=node.name,
        op=getattr(node.target, "__name__", str(node.target)),
        inputs=(*(_copy_of(name) if name in copied else name for name in operator.reads), *state),
        outputs=tuple(_sizes(operator)),
        cost=seconds(node),
        recompute=can_rerun,
        after=tuple(after),
    )


def _sizes(operator: Operator) -> dict[str, int]:
    """A kernel's scratch space is one more result, which nothing reads."""
    sizes = {name: size_bytes(value) for name, value in operator.makes.items()}
    if scratch := scratch_bytes(operator.node):
        sizes[f"{operator.node.name}.scratch"] = scratch
    return sizes
