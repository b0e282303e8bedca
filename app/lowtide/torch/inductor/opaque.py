"""Passes a call of Python, such as a loop or a snapshot, through Inductor as one operator."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from hashlib import sha256
from itertools import count
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor, fx

from lowtide.torch.call import is_tensor
from lowtide.torch.operators import tensors_in, traced, view_chain

_LIBRARY = torch.library.Library("lowtide", "FRAGMENT")
_LIBRARY.define(
    "call(str key, Tensor[] tensors, SymInt[] numbers) -> Tensor[]",
    tags=(torch.Tag.needs_fixed_stride_order,),
)


@dataclass(eq=False)
class Callee:
    """What an opaque call runs. It must be kept for as long as the compiled graph is."""

    run: Callable[..., Any]
    results: Sequence[Tensor]


_CALLEES = WeakValueDictionary[str, Callee]()


@torch.library.impl(_LIBRARY, "call", "CompositeExplicitAutograd")
def _call(key: str, tensors: Sequence[Tensor], numbers: Sequence[int]) -> list[Tensor]:
    return tensors_in(_CALLEES[key].run(*tensors, *numbers))


@torch.library.register_fake("lowtide::call", lib=_LIBRARY)  # type: ignore[untyped-decorator]
def _traced_call(key: str, *_: object) -> list[Tensor]:
    return [
        torch.empty_strided(it.shape, it.stride(), dtype=it.dtype, device=it.device)
        for it in _CALLEES[key].results
    ]


def make_opaque(node: fx.Node) -> Callee:
    """The call takes its operands' views itself. Inductor would fill in a broadcast."""
    graph, results = node.graph, tensors_in(traced(node))
    chains = (view_chain(source) for source in node.all_input_nodes)
    inside = sorted({node, *(view for chain in chains for view in chain[:-1])})
    read = dict.fromkeys(it for each in inside for it in each.all_input_nodes if it not in inside)
    tensors, numbers = (
        [it for it in read if is_tensor(it)],
        [it for it in read if not is_tensor(it)],
    )
    callee = Callee(_extracted(inside, [*tensors, *numbers]).forward, results)
    key = _register(getattr(node.target, "__name__", "call"), callee)
    with graph.inserting_before(node):
        call = graph.call_function(torch.ops.lowtide.call.default, (key, tensors, numbers))
    call.meta["val"] = results
    if is_tensor(node):
        node.target, node.args, node.kwargs = operator.getitem, (call, 0), {}
        return callee
    places: list[object] = [at for at, it in enumerate(traced(node)) if isinstance(it, Tensor)]
    for part in list(node.users):
        if (index := part.args[1]) in places:
            part.args = (call, places.index(index))
        else:
            part.replace_all_uses_with(traced(part))
            graph.erase_node(part)
    graph.erase_node(node)
    return callee


def _extracted(nodes: Sequence[fx.Node], operands: Sequence[fx.Node]) -> fx.GraphModule:
    graph = fx.Graph()
    copies = {operand: graph.placeholder(f"operand_{at}") for at, operand in enumerate(operands)}
    for node in nodes:
        copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output(copies[nodes[-1]])
    return fx.GraphModule({}, graph)


def _register(name: str, callee: Callee) -> str:
    """Inductor's cache knows a call by its key alone, and its code depends on the results."""
    forms = [(it.shape, it.stride(), it.dtype, it.device) for it in callee.results]
    digest = sha256(repr(forms).encode()).hexdigest()[:24]
    key = next(it for at in count() if (it := f"{name}-{digest}-{at}") not in _CALLEES)
    _CALLEES[key] = callee
    return key
