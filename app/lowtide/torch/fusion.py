"""Which operators Inductor fuses into their readers, and what the resulting kernels cost.

A fused operator has no value of its own. Like a view, it is taken afresh by each kernel that reads
it, in either pass. `fuse` makes one node of each kernel, so that each value that the solver sees
will exist. These are decisions, not guesses: `inductor.barriers` holds Inductor to them.
"""

from collections.abc import Container, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, fx

from lowtide.torch.call import call_of, is_tensor
from lowtide.torch.costs import device_of, distinct_bytes, seconds
from lowtide.torch.joint import Joint, value_name
from lowtide.torch.operators import (
    Composite,
    addresses_storage,
    concrete,
    is_repeatable,
    is_view,
    size_bytes,
    tensors_in,
    traced,
    view_chain,
)

IS_FUSED = "lowtide_is_fused"
"""The key in a node's `meta` by which a loop's body keeps the joint graph's decisions."""

_DRAWS = ("prims::inductor_random", "prims::inductor_randint")
"""Functions of a seed and of each element's place in the whole tensor."""

# Besides those that PyTorch tags as pointwise, Inductor writes these as a function of the index.
_INDEXED = (
    *("prims::convert_element_type", "prims::iota", "prims::fma", "prims::rev", *_DRAWS),
    *("prims::inductor_lookup_seed", "_to_copy", "copy", "full", "scalar_tensor", "repeat"),
    *("gather", "index", "_unsafe_index", "embedding", "constant_pad_nd"),
    *("slice_scatter", "select_scatter"),
)
# These always write their results, but read fused operands.
_ROOTS = (
    *("sum", "mean", "prod", "amax", "amin", "max", "min", "argmax", "argmin", "any", "var"),
    *("var_mean", "cat", "avg_pool2d", "prims::_low_memory_max_pool_with_offsets"),
)
# These start from a copy of their first operand. The others may go to an ATen kernel.
_SCATTERS = (
    *("index_put", "_unsafe_index_put", "_unsafe_masked_index_put_accumulate"),
    *("scatter", "scatter_add", "scatter_reduce"),
)

# An expression can be read through these. Other views take an address.
_PLAIN_VIEWS = (
    *("view", "_unsafe_view", "reshape", "squeeze", "unsqueeze", "expand", "permute", "alias"),
    *("slice", "select"),
)

# The time for an element, in the FLOPs that a matrix product would do meanwhile.
_PLAIN_FLOPS = 3
_FLOPS = {
    **dict.fromkeys(("div", "sqrt", "rsqrt", "reciprocal", "var", "var_mean"), 10),
    **dict.fromkeys(("exp", "exp2", "expm1", "log", "log2", "log1p", "sigmoid"), 40),
    **dict.fromkeys(("sin", "cos", "tan", "tanh", "erf", "erfc", "atan", "atan2"), 80),
    **dict.fromkeys(_DRAWS, 400),
}

# Fusing keeps an operator's operands alive in its place, so they may be only this much larger.
_MOST_GROWTH = 3.25
_MOST_SHARED_GROWTH = 1.25
_MOST_SHARED_FLOPS = 128
# Inductor stores a longer expression whatever it is told.
_MOST_NODES = 24


@dataclass(frozen=True, eq=False)
class Kernel(Composite):
    """An operator, the last of `nodes`, with those that are fused into it."""

    nodes: Sequence[fx.Node]
    operands: Sequence[fx.Node]
    seconds: float
    scratch_bytes: int = 0

    __name__ = "kernel"

    def __call__(self, *operands: Any) -> Any:
        found = dict(zip(self.operands, operands, strict=True))
        for node in self.nodes:
            args, kwargs = fx.map_arg((node.args, node.kwargs), found.__getitem__)
            assert callable(node.target)
            found[node] = node.target(*args, **kwargs)
        return found[self.nodes[-1]]


@dataclass(frozen=True)
class Fusion:
    fused: Set[fx.Node] = frozenset()
    """The operators that have no value."""
    kernels: Mapping[fx.Node, Kernel] = field(default_factory=dict)
    """For each other operator that Inductor generates code for. The rest call ATen's kernels."""

    def seconds(self, node: fx.Node) -> float:
        """A fused operator's time is part of its readers'."""
        if node in self.kernels:
            return self.kernels[node].seconds
        return 0.0 if node in self.fused else seconds(node)


UNFUSED = Fusion()


def no_fusion(_: Joint) -> Fusion:
    return UNFUSED


def fusion_of(joint: Joint) -> Fusion:
    """The backward pass takes afresh nothing that the caller could change before it."""
    backward = {each.node for each in joint.backward}
    return fusion_within(joint.module.graph, backward, joint.exposed)


def fusion_within(
    graph: fx.Graph, backward: Container[fx.Node] = (), exposed: Container[str] = ()
) -> Fusion:
    fused: dict[fx.Node, Kernel] = {}
    kernels: dict[fx.Node, Kernel] = {}
    for node in filter(_is_generated, graph.nodes):
        kernel = _kernel(node, fused)
        is_fused = node.meta.get(IS_FUSED, _is_worth_fusing(kernel, backward, exposed))
        (fused if is_fused and _can_fuse(node) else kernels)[node] = kernel
    return Fusion(fused.keys(), kernels)


def fuse(module: fx.GraphModule, fusion: Fusion) -> fx.GraphModule:
    """The same graph with a node for each kernel, under the name of its last operator."""
    graph, copies = fx.Graph(), dict[fx.Node, fx.Node]()
    for node in module.graph.nodes:
        if kernel := fusion.kernels.get(node):
            operands = tuple(copies[operand] for operand in kernel.operands)
            copies[node] = graph.create_node("call_function", kernel, operands, name=node.name)
            copies[node].meta = dict(node.meta)
        elif view_chain(node)[-1] not in fusion.fused:
            copies[node] = graph.node_copy(node, copies.__getitem__)
    return fx.GraphModule(module, graph)


def name_of(node: fx.Node) -> str | None:
    return call.name if (call := call_of(node)) else None


def is_draw(node: fx.Node) -> bool:
    return name_of(node) in _DRAWS


def is_elementwise(node: fx.Node) -> bool:
    """Inductor writes each element of its one result as an expression of the operands."""
    call = call_of(node)
    is_known = call and (torch.Tag.pointwise in call.target.tags or call.name in _INDEXED)
    return bool(is_known) and is_tensor(node) and not is_view(node)


def _is_generated(node: fx.Node) -> bool:
    if not (is_elementwise(node) or name_of(node) in (*_ROOTS, *_SCATTERS)):
        return False
    tensors = tensors_in([traced(each) for each in (*node.all_input_nodes, node)])
    is_dense = all(it.layout == torch.strided and not it.is_complex() for it in tensors)
    return is_dense and is_repeatable(node) and "unbacked_bindings" not in node.meta


def _kernel(root: fx.Node, fused: Mapping[fx.Node, Kernel]) -> Kernel:
    nodes: dict[fx.Node, None] = {}
    for source in root.all_input_nodes:
        *views, base = view_chain(source)
        if base in fused:
            nodes |= dict.fromkeys((*fused[base].nodes, *reversed(views)))
    nodes[root] = None
    read = (source for node in nodes for source in node.all_input_nodes)
    operands = list(dict.fromkeys(source for source in read if source not in nodes))
    moved_bytes = size_bytes(traced(root))
    moved_bytes += sum(distinct_bytes(traced(it)) for it in operands if is_tensor(it))
    return Kernel(list(nodes), operands, device_of(root).time(sum(map(_flops, nodes)), moved_bytes))


def _flops(node: fx.Node) -> int:
    if is_view(node):
        return 0
    counted = node if is_elementwise(node) else node.all_input_nodes[0]
    return _FLOPS.get(name_of(node) or "", _PLAIN_FLOPS) * _elements(counted)


def _elements(node: fx.Node) -> int:
    return sum(concrete(tensor.numel()) for tensor in tensors_in(traced(node)))


def _reads(node: fx.Node) -> Iterator[tuple[fx.Node, fx.Node]]:
    """Each operator that reads the node, with the view that it reads."""
    for user in node.users:
        is_plain = is_view(user) and name_of(user) in _PLAIN_VIEWS and not _retypes(user)
        yield from _reads(user) if is_plain else [(user, node)]


def _retypes(view: fx.Node) -> bool:
    return traced(view).dtype != traced(view.all_input_nodes[0]).dtype or addresses_storage(view)


def _can_fuse(node: fx.Node) -> bool:
    def takes_expression(reader: fx.Node, view: fx.Node) -> bool:
        is_stored = name_of(reader) in _SCATTERS and view in reader.all_input_nodes[1:]
        return _is_generated(reader) and not is_stored

    reads = list(_reads(node))
    return is_elementwise(node) and bool(reads) and all(takes_expression(*it) for it in reads)


def _is_worth_fusing(kernel: Kernel, backward: Container[fx.Node], exposed: Container[str]) -> bool:
    node = kernel.nodes[-1]
    readers = {reader for reader, _ in _reads(node)}
    bases = {view_chain(operand)[-1] for operand in kernel.operands}
    values: list[Tensor] = tensors_in([traced(base) for base in bases])
    crosses = node not in backward and any(reader in backward for reader in readers)
    if crosses and any(value_name(base) in exposed for base in bases):
        return False
    elements, flops = _elements(node), sum(map(_flops, kernel.nodes))
    is_broadcast = any(is_elementwise(it) and _elements(it) > 2 * elements for it in readers)
    is_shared = crosses or len(readers) > 1
    growth = _MOST_SHARED_GROWTH if is_shared else _MOST_GROWTH
    return (
        sum(not is_view(each) for each in kernel.nodes) < _MOST_NODES
        and size_bytes(values) <= growth * size_bytes(traced(node))
        and not (is_broadcast and values)
        and not (is_shared and flops > _MOST_SHARED_FLOPS * elements)
    )
