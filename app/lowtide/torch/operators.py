"""Which operators are views, and which may run again."""

import operator

import torch
from torch import fx
from torch._ops import OpOverload
from torch.fx.operator_schemas import normalize_function

from lowtide.torch.tensors import traced

aten = torch.ops.aten


def is_view(node: fx.Node) -> bool:
    """The node shares its first argument's storage, or picks one of several such views."""
    source = node.args[0] if node.target is operator.getitem else node
    if not isinstance(source, fx.Node) or not isinstance(source.target, OpOverload):
        return False
    return source.target.is_view or source.target is aten._unsafe_view.default


def is_in_place(node: fx.Node) -> bool:
    return isinstance(node.target, OpOverload) and node.target._schema.is_mutable


def is_repeatable(node: fx.Node) -> bool:
    """A rerun gives the same result and has no effect. Foreign operators promise neither."""
    if not isinstance(node.target, OpOverload):
        return isinstance(traced(node), torch.SymInt | torch.SymFloat | torch.SymBool)
    return (
        node.target.namespace in ("aten", "prims")
        and bool(node.target._schema.returns)
        and not _is_random(node, node.target)
    )


def _is_random(node: fx.Node, target: OpOverload) -> bool:
    """Attention kernels are tagged as random, but draw nothing without dropout."""
    if torch.Tag.nondeterministic_seeded not in target.tags:
        return False
    named = normalize_function(target, node.args, node.kwargs, normalize_to_only_use_kwargs=True)
    return named is None or named.kwargs.get("dropout_p") != 0
