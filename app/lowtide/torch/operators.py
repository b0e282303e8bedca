"""Facts about a traced node: its tensors' sizes, whether it is a view, and if it may run again."""

import operator
from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import SymInt, Tensor, fx
from torch.utils.checkpoint import CheckpointPolicy

from lowtide.torch.private import OpOverload, optimization_hint, schema, tree_leaves

# For a size that depends on data. Any guess gives a valid schedule.
_UNKNOWN_SIZE = 1024

PASS, FORWARD, BACKWARD = "partitioner_tag", "is_forward", "is_backward"
"""The key in a node's `meta` for the pass that it was traced in, and its values."""

aten = torch.ops.aten

_WHOLE_VIEWS = (
    aten._conj,
    aten._unsafe_view,
    aten.alias,
    aten.detach,
    aten.expand,
    aten.permute,
    aten.squeeze,
    aten.t,
    aten.transpose,
    aten.unsqueeze,
    aten.view,
    aten.view_as_complex,
    aten.view_as_real,
)
# Their dropout draws from a state of their own, which no generator holds.
_RECURRENT_KERNELS = (aten._cudnn_init_dropout_state, aten._cudnn_rnn, aten.miopen_rnn)
_RECOMPUTING_POLICIES = (CheckpointPolicy.MUST_RECOMPUTE, CheckpointPolicy.PREFER_RECOMPUTE)
# Inductor draws these in another way than their kernels, which a replay would call.
_SEEDS = ("prims::inductor_seed", "prims::inductor_seeds")
_SIZE_QUERIES = (aten.sym_numel, aten.sym_size, aten.sym_storage_offset, aten.sym_stride)


class Composite(ABC):
    """Several kernels as one operator, which has no effect and knows its own costs."""

    seconds: float
    scratch_bytes: int
    is_worth_rerunning: bool = True

    @abstractmethod
    def __call__(self, *args: Any) -> Any: ...


def traced(node: fx.Node) -> Any:
    """What the node gave when it was traced: tensors without data, or symbolic numbers."""
    return node.meta.get("val")


def tensors_in(value: object) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]


def concrete(size: int | SymInt) -> int:
    """A dynamic size as it was in the traced call. Asking adds no guard."""
    return optimization_hint(size, fallback=_UNKNOWN_SIZE)


def size_bytes(value: object) -> int:
    return sum(concrete(tensor.numel()) * tensor.element_size() for tensor in tensors_in(value))


def family(node: fx.Node) -> object:
    """`aten.add` for any of its overloads."""
    return getattr(node.target, "overloadpacket", None)


def is_view(node: fx.Node) -> bool:
    """The node shares its first argument's storage, or picks one of several such views."""
    source = node.args[0] if node.target is operator.getitem else node
    if not isinstance(source, fx.Node) or not isinstance(source.target, OpOverload):
        return False
    return source.target.is_view or source.target is aten._unsafe_view.default


def view_chain(node: fx.Node) -> list[fx.Node]:
    """The node, then what it is a view of, and so on. The last one owns the storage."""
    chain = [node]
    while is_view(chain[-1]):
        chain.append(chain[-1].all_input_nodes[0])
    return chain


def is_whole_view(node: fx.Node) -> bool:
    """The node is a view that has every element of its first argument."""
    return family(node) in _WHOLE_VIEWS


def is_size_query(node: fx.Node) -> bool:
    return family(node) in _SIZE_QUERIES


def addresses_storage(node: fx.Node) -> bool:
    """The node may reach elements by their place in storage, whatever its argument shows."""
    return family(node) in (aten.as_strided, aten.as_strided_copy, aten.as_strided_scatter)


def is_in_place(node: fx.Node) -> bool:
    return isinstance(node.target, OpOverload) and schema(node.target).is_mutable


def is_checkpointed(node: fx.Node) -> bool:
    """The model's own `checkpoint` call reruns the node: no selective policy saves its results."""
    return node.meta.get("recompute") in _RECOMPUTING_POLICIES


def is_repeatable(node: fx.Node) -> bool:
    """A plain rerun gives the same result and has no effect. Foreign operators promise neither."""
    if isinstance(node.target, Composite):
        return True
    if not isinstance(node.target, OpOverload):
        return isinstance(traced(node), torch.SymInt | torch.SymFloat | torch.SymBool)
    return (
        node.target.namespace in ("aten", "prims")
        and bool(schema(node.target).returns)
        and not _is_random(node, node.target)
    )


def is_replayable(node: fx.Node) -> bool:
    """The node is random, and the state of its device's default generator decides what it draws."""
    return (
        isinstance(node.target, OpOverload)
        and node.target.namespace in ("aten", "prims", "lowtide")
        and _is_random(node, node.target)
        and family(node) not in _RECURRENT_KERNELS
        and node.target.name() not in _SEEDS
        and _argument(node, node.target, "generator") is None
        and _has_generator(traced(node))
    )


def _is_random(node: fx.Node, target: OpOverload) -> bool:
    """Attention kernels are tagged as random, but draw nothing without dropout."""
    takes_generator = any(each.name == "generator" for each in schema(target).arguments)
    is_seeded = takes_generator or torch.Tag.nondeterministic_seeded in target.tags
    return is_seeded and _argument(node, target, "dropout_p") != 0


def _argument(node: fx.Node, target: OpOverload, name: str) -> object:
    """As given by position, by keyword or by default. None if the operator has no such argument."""
    for position, each in enumerate(schema(target).arguments):
        if each.name == name:
            by_keyword = node.kwargs.get(name, each.default_value)
            return node.args[position] if position < len(node.args) else by_keyword
    return None


def _has_generator(result: object) -> bool:
    """The result lies on a device whose generator's state can be read."""
    return any(
        first.is_cpu or hasattr(getattr(torch, first.device.type, None), "get_rng_state")
        for first in tensors_in(result)[:1]
    )


def is_on_cpu(node: fx.Node) -> bool:
    return all(tensor.device.type == "cpu" for tensor in tensors_in(traced(node)))
