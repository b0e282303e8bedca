"""The memory of a graph that runs in its listed order."""

import operator
from collections.abc import Container, Iterable
from dataclasses import dataclass
from itertools import accumulate

from torch import fx

from lowtide.torch.operators import is_in_place, is_view, size_bytes, traced, view_chain
from lowtide.torch.scratch import scratch_bytes


@dataclass(frozen=True)
class Step:
    node: fx.Node
    makes: tuple[fx.Node, ...]
    last_reads: tuple[fx.Node, ...]
    """The values that die with it, but for the caller's."""
    live_bytes: int
    """While it runs."""


def steps_of(graph: fx.Graph, owned: Container[fx.Node] = ()) -> list[Step]:
    """The graph frees the placeholders that are `owned`, and the others don't count."""
    calls = [node for node in graph.nodes if _is_step(node)]
    made = {call: _results(call) for call in calls}
    born = {node: 0 for node in graph.find_nodes(op="placeholder") if node in owned}
    born |= {value: at for at, call in enumerate(calls) for value in made[call]}
    last = born | {
        value: at
        for at, reader in enumerate([*calls, graph.output_node()])
        for value in bases(reader.all_input_nodes)
        if value in born
    }
    changes = [0] * (len(calls) + 2)
    for value, at in born.items():
        changes[at] += size_bytes(traced(value))
        changes[last[value] + 1] -= size_bytes(traced(value))
    return [
        Step(
            call,
            made[call],
            tuple(value for value in bases(call.all_input_nodes) if last.get(value) == at),
            live_bytes + scratch_bytes(call),
        )
        for at, (call, live_bytes) in enumerate(zip(calls, accumulate(changes), strict=False))
    ]


def bases(arguments: Iterable[object]) -> list[fx.Node]:
    nodes = (each for each in arguments if isinstance(each, fx.Node))
    return list(dict.fromkeys(view_chain(node)[-1] for node in nodes))


def bytes_of(values: Iterable[fx.Node]) -> int:
    return size_bytes([traced(value) for value in values])


def owned_by_backward(forward: fx.Graph, backward: fx.Graph, result_count: int) -> set[fx.Node]:
    """The saved tensors that nothing else keeps alive. Both graphs have one name for each."""
    outputs = forward.output_node().args[0]
    assert isinstance(outputs, tuple | list)
    kept = {*bases(outputs[:result_count]), *forward.find_nodes(op="placeholder")}
    saved = {
        view_chain(it)[-1]: it.name for it in outputs[result_count:] if isinstance(it, fx.Node)
    }
    names = {name for base, name in saved.items() if base not in kept}
    return {node for node in backward.find_nodes(op="placeholder") if node.name in names}


def _is_step(node: fx.Node) -> bool:
    return node.op == "call_function" and not is_view(node) and node.target is not operator.getitem


def _results(call: fx.Node) -> tuple[fx.Node, ...]:
    if isinstance(traced(call), tuple | list):
        return tuple(user for user in call.users if user.target is operator.getitem)
    return () if is_in_place(call) else (call,)
