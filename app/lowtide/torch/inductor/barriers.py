"""Holds Inductor to a schedule.

Left alone, it would inline a rerun into a distant reader, or fuse it with an earlier kernel that
reads the same value. So each kernel is written out with its own copies of the fused operators, each
value is stored where the schedule makes it, and nothing fuses across an ATen call or a barrier.

Kernels that follow one another may still become one, which has all their operands and results alive
at once. They are left free to do so wherever that stays within the graph's peak.
"""

from bisect import bisect
from collections.abc import Container, Iterator, Sequence
from functools import cache
from typing import Any

import torch
from torch import fx

from lowtide.torch import private
from lowtide.torch.call import Call, is_tensor
from lowtide.torch.fusion import Kernel
from lowtide.torch.inductor.liveness import Step, bases, bytes_of, steps_of
from lowtide.torch.operators import traced

inductor = private.inductor()

_LIBRARY = torch.library.Library("lowtide", "FRAGMENT")
for _name in ("store", "barrier"):
    _LIBRARY.define(f"{_name}(Tensor[] values) -> ()", tags=(torch.Tag.flexible_layout,))
    _LIBRARY.impl(_name, lambda values: None, "CompositeExplicitAutograd")

STORE = fx.node.has_side_effect(torch.ops.lowtide.store.default)
"""Gives each value a buffer here, with its traced layout. It generates no code."""
BARRIER = fx.node.has_side_effect(torch.ops.lowtide.barrier.default)
"""A call, so that the kernels before it have ended and freed their operands."""


@inductor.register_lowering(STORE, type_promotion_kind=None)  # type: ignore[untyped-decorator]
def _store(values: Sequence[Any]) -> None:
    """Asked for a layout first, Inductor would store a copy, and go on inlining the original."""
    for value in values:
        value.realize()
    inductor.constrain_to_fx_strides(inductor.V.graph.current_node, values)


class NearbyFusion(inductor.InductorChoices):  # type: ignore[misc,name-defined]
    """Refuses to fuse two kernels that have a call between them."""

    def __init__(self) -> None:
        super().__init__()
        self._calls = cache(_positions_of_calls)

    def can_fuse(self, scheduler: Any, first: Any, second: Any, *args: Any, **kw: Any) -> bool:
        calls = self._calls(scheduler)
        is_near = bisect(calls, first.min_order) == bisect(calls, second.min_order)
        return is_near and super().can_fuse(scheduler, first, second, *args, **kw)


def _positions_of_calls(scheduler: Any) -> list[int]:
    return sorted(node.min_order for node in scheduler.nodes if node.is_extern())


def with_barriers(module: fx.GraphModule, owned: Container[fx.Node] = ()) -> fx.GraphModule:
    """Takes a graph of `Kernel`s, which frees its `owned` placeholders, and gives one of ATen's."""
    graph, copies = fx.Graph(), dict[fx.Node, fx.Node]()
    ends = dict(_group_ends(steps_of(module.graph, owned)))
    for node in module.graph.nodes:
        if isinstance(node.target, Kernel):
            copies[node] = _written_out(graph, node.target, fx.map_arg(node.args, copies.get))
            copies[node].meta = dict(node.meta)
        else:
            copies[node] = graph.node_copy(node, copies.__getitem__)
        if node in ends:
            targets, values = ends[node]
            for target in targets:
                graph.call_function(target, ([copies[it] for it in values],)).meta["val"] = None
    return fx.GraphModule(module, graph)


def _written_out(graph: fx.Graph, kernel: Kernel, operands: Sequence[Any]) -> fx.Node:
    copies: dict[fx.Node, fx.Node] = dict(zip(kernel.operands, operands, strict=True))
    for node in kernel.nodes:
        copy = copies[node] = graph.node_copy(node, copies.__getitem__)
        if node.target is torch.ops.aten._to_copy.default and Call(node).given.keys() == _CAST:
            # A loop's result is cast after Inductor's decompositions have run.
            copy.target = torch.ops.prims.convert_element_type.default
            copy.args, copy.kwargs = (copy.args[0], traced(node).dtype), {}
    return copies[kernel.nodes[-1]]


_CAST = {"self", "dtype"}


def _group_ends(steps: Sequence[Step]) -> Iterator[tuple[fx.Node, tuple[Any, list[fx.Node]]]]:
    """The last node of each group, with the calls that follow it and the values that outlive it."""
    groups = list(_groups(steps))
    for group, following in zip(groups, [*groups[1:], []], strict=True):
        made = [value for step in group for value in step.makes]
        dead = {value for step in group for value in step.last_reads}
        if values := [it for it in made if it not in dead and it.users and is_tensor(it)]:
            is_fusible = following and _is_kernel(group[-1]) and _is_kernel(following[0])
            yield (
                max([group[-1].node, *made]),
                ([STORE, BARRIER] if is_fusible else [STORE], values),
            )


def _groups(steps: Sequence[Step]) -> Iterator[list[Step]]:
    """Each call alone, and the longest runs of kernels that fit into the peak as one."""
    steps = [step for step in steps if not _is_arithmetic(step.node)]
    peak_bytes = max((step.live_bytes for step in steps), default=0)
    group: list[Step] = []
    group_bytes = 0
    for step in steps:
        group_bytes += bytes_of(step.makes)
        if group and not (_is_kernel(group[-1]) and _is_kernel(step) and group_bytes <= peak_bytes):
            yield group
            group = []
        group_bytes = group_bytes if group else step.live_bytes
        group.append(step)
    if group:
        yield group


def _is_kernel(step: Step) -> bool:
    return isinstance(step.node.target, Kernel)


def _is_arithmetic(node: fx.Node) -> bool:
    """It computes a size, which generates no call."""
    return not any(map(is_tensor, bases(node.all_input_nodes))) and isinstance(
        traced(node), torch.SymInt | torch.SymBool | torch.SymFloat
    )
