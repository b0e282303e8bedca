"""Proves that values of the backward pass are multiples of a scalar, such as the loss's gradient.

Such values can be computed in the forward pass with 1 for that scalar, and scaled when it arrives.
True gradients are always linear in the tangents, but a custom backward function need not be, so
each operator is looked up.
"""

import operator
from collections.abc import Iterable, Mapping, Sequence, Set

import torch
from torch import fx

from lowtide.torch.call import Call, call_of, is_tensor
from lowtide.torch.chunk.cuts import shape_of
from lowtide.torch.operators import is_repeatable, is_view, tensors_in, traced

Factors = Mapping[fx.Node, tuple[fx.Node, ...]]
"""For each value that must wait for the backward pass, the scalars that it is a multiple of and
through which alone it waits. The earliest comes first."""

_PRODUCTS = ("mul", "mm", "bmm", "mv", "dot")

# Operators that are linear in these arguments, taken together.
_ADDENDS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("neg", "div", "sum", "mean", "cumsum", "clone", "_to_copy"), ("self",)),
    **dict.fromkeys(("gather", "index", "index_select", "flip", "roll", "repeat"), ("self",)),
    **dict.fromkeys(("tril", "triu", "zeros_like"), ("self",)),
    **dict.fromkeys(("add", "sub", "where"), ("self", "other")),
    **dict.fromkeys(("cat", "stack"), ("tensors",)),
    **dict.fromkeys(("masked_fill", "index_fill", "constant_pad_nd"), ("self", "value")),
    **dict.fromkeys(("scatter", "scatter_add"), ("self", "src", "value")),
    **dict.fromkeys(("slice_scatter", "select_scatter"), ("self", "src")),
    "copy": ("src",),
    **dict.fromkeys(("index_add", "index_copy"), ("self", "source")),
    **dict.fromkeys(("index_put", "_unsafe_index_put"), ("self", "values")),
    "prims::convert_element_type": ("a",),
}

# The argument that each of these fills its result with.
_FILLS = {"full": "fill_value", "full_like": "fill_value", "scalar_tensor": "s"}


def scalar_factors(
    nodes: Iterable[fx.Node], tangents: Sequence[fx.Node], backward: Set[fx.Node]
) -> Factors:
    """An effect of the backward pass waits too, and is a multiple of nothing."""
    factors: dict[fx.Node, tuple[fx.Node, ...]] = {}
    for node in nodes:
        late = [factors[source] for source in node.all_input_nodes if source in factors]
        if late or node in tangents or (node in backward and not is_repeatable(node)):
            shared = late[0] if late and _is_linear(node, factors) else ()
            kept = (scalar for scalar in shared if all(scalar in others for others in late))
            devices = {tensor.device for tensor in tensors_in(traced(node))}
            local = tuple(scalar for scalar in kept if devices == {traced(scalar).device})
            factors[node] = (*local, node) if _is_real_scalar(node) else local
    return factors


def _is_real_scalar(node: fx.Node) -> bool:
    return is_tensor(node) and traced(node).is_floating_point() and shape_of(traced(node)) == []


def _is_linear(node: fx.Node, late: Factors) -> bool:
    """In float16 nothing is: a loss is scaled there so that its gradients do not underflow."""
    if is_tensor(node) and traced(node).dtype not in (torch.float32, torch.float64, torch.bfloat16):
        return False
    if node.target is operator.getitem:
        return True
    if (call := call_of(node)) is None or not is_repeatable(node):
        return False
    waiting = [name for name, operand in call.operands if operand in late]
    if any(source in late and not is_tensor(source) for source in node.all_input_nodes):
        return False
    if call.name in _PRODUCTS:
        return len(waiting) == 1
    if call.arguments.get("rounding_mode") or call.arguments.get("reduce"):
        return False
    addends = _addends(call)
    terms = (call.arguments[name] for name in addends if name in call.arguments)
    flat = (each for term in terms for each in (term if isinstance(term, list) else [term]))
    return {*waiting} <= {*addends} and all(each in late or _is_zero(each) for each in flat)


def _addends(call: Call) -> tuple[str, ...]:
    """A backward operator is linear in its results' gradients, of which it may take several."""
    first = next(iter(call.arguments))
    if "_backward" in call.name and first.startswith("grad"):
        return tuple(name for name, _ in call.operands if name.startswith("grad"))
    is_plain_view = is_view(call.node) and "dtype" not in call.arguments
    return (first,) if is_plain_view else _ADDENDS.get(call.name, ())


def _is_zero(argument: object) -> bool:
    if not isinstance(argument, fx.Node):
        return argument == 0
    if (call := call_of(argument)) is None:
        return False
    if call.name in _FILLS:
        return _is_zero(call.arguments[_FILLS[call.name]])
    if is_view(argument) or call.name in ("clone", "_to_copy"):
        return _is_zero(argument.args[0])
    return call.name in ("zeros", "zeros_like")
