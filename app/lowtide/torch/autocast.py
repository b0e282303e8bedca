"""Gives each pass the autocast state that it has in eager PyTorch.

In eager, a gradient's operators follow the state under which `backward()` is called, whatever the
forward pass ran under. AOTAutograd assumes that the two states are the same. So the forward pass's
state is written into the graph, which is then traced with autocast off. That leaves the forward
operators with explicit casts, and the backward operators with none. When the graphs run, only the
backward operators see the caller's state. A rerun is a forward operator.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, fx

from lowtide.torch.operators import PASS, traced
from lowtide.torch.private import (
    DisableAutocast,
    OpOverload,
    autocast_devices,
    boxed,
    enter_autocast,
    exit_autocast,
    is_any_autocast_enabled,
    tree_map,
)

BoxedCall = Callable[[list[Any]], Any]

# An annotation of the nodes for which an `autograd.Function`'s backward chose a state of its own.
_OWN_STATE = "lowtide_own_autocast"


@contextmanager
def autocast_inlined(module: fx.GraphModule) -> Iterator[None]:
    """Makes Dynamo's graph enter the present autocast state itself, and turns that state off."""
    _annotate_own_states(module)
    graph = module.graph
    first = next(node for node in graph.nodes if node.op != "placeholder")
    with ExitStack() as stack:
        for device in filter(torch.is_autocast_enabled, autocast_devices()):
            with graph.inserting_before(first):
                state = (device, torch.get_autocast_dtype(device))
                entered = graph.call_function(enter_autocast, state)
            with graph.inserting_before(graph.output_node()):
                graph.call_function(exit_autocast, (entered,))
            stack.enter_context(torch.autocast(device, enabled=False))
        module.recompile()
        yield


def with_eager_types(
    module: fx.GraphModule, run: BoxedCall, default_dtype: torch.dtype
) -> BoxedCall:
    """Wraps `run`, which runs one pass, so that only backward operators follow autocast.

    `default_dtype` is the forward pass's, which a rerun of `torch.ones` or `arange(n) / 2` needs.
    """
    has_gradients = any(map(_follows_caller, module.graph.nodes))

    @defaulting_to(default_dtype)
    def call(arguments: list[Any]) -> Any:
        if has_gradients and is_any_autocast_enabled():
            return _BackwardUnderAutocast(module).boxed_run(arguments)
        with DisableAutocast():
            return run(arguments)

    return boxed(call)


@contextmanager
def defaulting_to(dtype: torch.dtype) -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


class _BackwardUnderAutocast(fx.Interpreter):
    def run_node(self, node: fx.Node) -> Any:
        if _follows_caller(node):
            return tree_map(_as_traced, super().run_node(node), traced(node))
        with DisableAutocast():
            return super().run_node(node)


def _as_traced(result: object, like: object) -> object:
    """Autograd, too, casts each gradient back to the type of the tensor that it belongs to."""
    if isinstance(result, Tensor) and isinstance(like, Tensor):
        return result.to(like.dtype)
    return result


def _follows_caller(node: fx.Node) -> bool:
    return (
        isinstance(node.target, OpOverload)
        and node.meta.get(PASS, "").endswith("backward")
        and _OWN_STATE not in node.meta.get("custom", {})
    )


def _annotate_own_states(module: fx.GraphModule) -> None:
    """Tracing hands a node's annotations on to the operators that it becomes."""
    for body in _backward_bodies(module):
        depth = 0
        for node in body.graph.nodes:
            depth += (node.target is enter_autocast) - (node.target is exit_autocast)
            if depth:
                node.meta["custom"] = {**node.meta.get("custom", {}), _OWN_STATE: True}


def _backward_bodies(module: fx.GraphModule) -> Iterator[fx.GraphModule]:
    """The graphs that Dynamo made of each `autograd.Function.backward`."""
    for name, body in module.named_modules():
        if isinstance(body, fx.GraphModule) and name.rpartition(".")[2].startswith("bwd_body"):
            yield body
