"""Keeps reruns from reading what the caller has changed since the forward pass.

Until `backward()`, the caller may overwrite any input or output that autograd did not save. A write
through `.data` or numpy leaves no trace, so it can't be detected: an operator that reads such a
tensor is either rerun on a copy of it, or not rerun. The cost graph holds each copy as a value, and
the copy is made only if the schedule has a rerun that reads it.

What autograd did save is guarded by its version counter. Reruns read that in place, unless it is
small, because copies of all the weights would cost more than most schedules save.

In eager, the reruns of a model's own `checkpoint` calls read in place. So they do here, under the
version counter. Only a small tensor that autograd did not save is still copied for them.

PyTorch's copy-on-write storage is no way out. In 2.13, a tensor that was ever shared so fails an
internal assertion after `resize_`.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor, fx

from lowtide.torch.checkpoints import rerun_as_written
from lowtide.torch.joint import Joint, Operator, value_name
from lowtide.torch.operators import (
    addresses_storage,
    concrete,
    is_whole_view,
    size_bytes,
    traced,
    view_chain,
)

_SMALL_BYTES = 64 << 10


@dataclass(frozen=True)
class Snapshots:
    copied_bytes: Mapping[str, int]
    """The values that reruns read from a copy, with the size of that copy."""
    pinned: frozenset[fx.Node]
    """The operators that run once, because their results take less memory than a copy would."""
    whole_storage: bool
    """The graph has offsets into storage, so a copy must hold what lies around a view too."""


def plan_snapshots(joint: Joint) -> Snapshots:
    whole_storage = any(map(addresses_storage, joint.module.graph.nodes))
    readers = _readers_of_unsaved(joint)
    checkpointed = rerun_as_written(joint)
    reread = {name for each in joint.forward if each.node in checkpointed for name in each.reads}
    copied_bytes: dict[str, int] = {}
    pinned: set[fx.Node] = set()
    for name, tensor in joint.exposed.items():
        _, count = _extent(tensor, whole_storage)
        copy_bytes = count * tensor.element_size()
        is_small = copy_bytes <= _SMALL_BYTES
        if is_small and name in reread and not readers[name]:
            continue
        at_risk = readers[name] if name in joint.mutated else readers[name] - checkpointed
        if is_small or copy_bytes < size_bytes([traced(reader) for reader in at_risk]):
            copied_bytes[name] = copy_bytes
        else:
            pinned |= at_risk
    return Snapshots(copied_bytes, frozenset(pinned), whole_storage)


def snapshot(tensor: Tensor, whole_storage: bool) -> Tensor:
    """A copy with the same strides, gaps and overlaps included, since views rely on them."""
    start, count = _extent(tensor, whole_storage)
    elements = tensor.as_strided((count,), (1,), start).clone()
    return elements.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset() - start)


def _extent(tensor: Tensor, whole_storage: bool) -> tuple[int, int]:
    """Where a copy starts in the tensor's storage, and how many elements it takes."""
    if whole_storage:
        return 0, concrete(tensor.untyped_storage().nbytes()) // tensor.element_size()
    axes = zip(map(concrete, tensor.shape), map(concrete, tensor.stride()), strict=True)
    count = 1 + sum((size - 1) * stride for size, stride in axes)
    return concrete(tensor.storage_offset()), count if concrete(tensor.numel()) else 0


def _readers_of_unsaved(joint: Joint) -> defaultdict[str, set[fx.Node]]:
    """By value, the operators that could be rerun and read a part that autograd did not save."""
    saved = {widest(node) for node in joint.saved}
    readers: defaultdict[str, set[fx.Node]] = defaultdict(set)
    for reader, chain in _rerun_operands(joint):
        if saved.isdisjoint(chain):
            readers[value_name(chain[-1])].add(reader.node)
    return readers


def _rerun_operands(joint: Joint) -> Iterator[tuple[Operator, Sequence[fx.Node]]]:
    for operator in filter(joint.can_rerun, joint.forward):
        for operand in operator.node.all_input_nodes:
            yield operator, view_chain(operand)


def widest(node: fx.Node) -> fx.Node:
    """Saving a transposed weight saves the weight, but a slice stands only for itself."""
    return next(each for each in view_chain(node) if not is_whole_view(each))
