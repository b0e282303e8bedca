"""Elementwise operators: one node at a time, or a function of them fused into one kernel.

In a fused kernel, each tile goes through all the nodes while it is in cache.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.operators import is_elementwise, is_standard
from lowtide.runtime.devices import address
from lowtide.runtime.kernels import run_alone
from lowtide.runtime.kernels.call import KERNELS, Array, Call, Kernel, Unsupported
from lowtide.runtime.kernels.cpu.chains import OPERATORS, run_program
from lowtide.runtime.kernels.formulas import FORMULAS, UFUNCS, result_type
from lowtide.runtime.kernels.tiles import TILE_ELEMENTS, extents, is_tuned, part, tiles


@KERNELS.rule(*FORMULAS)
def _elementwise(call: Call) -> Array:
    dtype = result_type(call, [None if x is None else x.dtype for x in call.inputs])
    operands = list(call.inputs)
    if call.node.op_type == "CastLike":
        operands[1] = operands[0]
    out = call.out(0, _common_shape(operands), dtype)
    if out.size <= TILE_ELEMENTS or _needs_no_temporary(call, out):
        apply(call, out, [_beside(out, x) for x in operands])
    else:
        for tile in tiles(call, out.shape):
            apply(call, out[tile], [part(x, tile) for x in operands])
    return out


def _beside(out: Array, x: Array | None) -> Array | None:
    """The operand, in a form that is not copied for lying under the result.

    numpy needs their dtypes to be one object, and CuPy the arrays themselves.
    """
    if x is None or x.dtype != out.dtype:
        return x
    if not isinstance(out, np.ndarray):
        return out if x.size == out.size and address(x) == address(out) else x
    return x if x.dtype is out.dtype or x.dtype.kind not in "fiu" else x.view(out.dtype)


def _needs_no_temporary(call: Call, out: Array) -> bool:
    if call.node.op_type in ("Clip", "Erf", "Relu"):
        return is_tuned(call.operand(0))
    return call.node.op_type in UFUNCS and out.itemsize >= 4


def _common_shape(operands: Sequence[Array | None]) -> tuple[int, ...]:
    shapes = {x.shape for x in operands if x is not None}
    return shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)


def apply(call: Call, out: Array, operands: Sequence[Array | None]) -> None:
    """Run the node's formula on one tile."""
    top = call.space.top
    place = call.stand_in(out) if out.itemsize < 4 else out
    if place is not out:
        operands = [None if x is None else call.staged(call.xp.asarray(x)) for x in operands]
    result = FORMULAS[call.node.op_type](call, place, *operands)
    if result is not out:
        out[...] = result
    call.space.top = top


_Values = dict[ir.Value | None, Array]
_Targets = list[tuple[ir.Value, Array]]
_LINKS = "links"
_SHORTEST_PROGRAM = 3
_FORMULA_BYTES = 24
"""For each element, the most that a formula takes beside its operands and its result."""


@dataclass(frozen=True)
class _Form:
    """Stands for a value that never exists whole."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]


@dataclass(frozen=True)
class _Link:
    """One node of the chain."""

    node: ir.Node
    call: Call
    """Of a copy of the node, whose attributes are those that the caller gave."""


def fused_kernel(function: ir.Function, opset: int) -> Kernel:
    """Nodes that aren't elementwise, such as constants, run whole and first, with all they read."""
    ahead = _nodes_ahead(function)

    def kernel(call: Call) -> list[Array]:
        if _LINKS not in call.memo:
            call.memo[_LINKS] = [_bind(node, function, call, opset) for node in function]
        values: _Values = {None: None}
        values.update((value, call.optional(index)) for index, value in enumerate(function.inputs))
        chain = []
        for link in call.memo[_LINKS]:
            if link.node in ahead:
                values.update(zip(link.node.outputs, _whole(link, values), strict=False))
            else:
                chain.append(link)
        return _run_chain(call, chain, values, list(function.outputs)[: len(call.node.outputs)])

    return kernel


def _nodes_ahead(function: ir.Function) -> set[ir.Node]:
    ahead: set[ir.Node] = set()
    for node in reversed(function):
        if node in ahead or not is_elementwise(node):
            ahead.update([node, *node.predecessors()])
    return ahead


def _bind(node: ir.Node, function: ir.Function, caller: Call, opset: int) -> _Link:
    if not is_standard(node):
        raise Unsupported
    given: Mapping[str, ir.Attr] = {**function.attributes, **caller.node.attributes}
    sources = {
        name: given.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute
        for name, attribute in node.attributes.items()
    }
    attributes = [
        ir.Attr(name, source.type, source.value)
        for name, source in sources.items()
        if source is not None and source.value is not None
    ]
    inputs = [None if value is None else ir.Value(type=value.type) for value in node.inputs]
    bound = ir.Node("", node.op_type, inputs, attributes, num_outputs=len(node.outputs))
    return _Link(node, Call(caller.xp, bound, opset, space=caller.space, rng=caller.rng))


def _whole(link: _Link, values: _Values) -> list[Array]:
    link.call.inputs = [values[value] for value in link.node.inputs]
    try:
        return run_alone(link.call)
    finally:
        link.call.inputs = ()


def _run_chain(
    call: Call, chain: list[_Link], values: _Values, results: list[ir.Value]
) -> list[Array]:
    forms = dict(values)
    for link in chain:
        read = [forms[value] for value in link.node.inputs]
        dtype = result_type(link.call, [None if x is None else x.dtype for x in read])
        forms[link.node.outputs[0]] = _Form(_common_shape(read), dtype)
    shape = forms[results[0]].shape
    if any(forms[value].shape != shape for value in results):
        raise Unsupported
    outs = [call.out(index, shape, forms[value].dtype) for index, value in enumerate(results)]
    used = {value for link in chain for value in link.node.inputs} | set(results)
    sources = {value: x for value, x in values.items() if value in used}
    targets = list(zip(results, outs, strict=True))
    if _is_worth_compiling(call, chain, sources, outs[0]):
        _by_program(call, chain, sources, targets)
    else:
        _by_formulas(call, chain, sources, targets, forms)
    return outs


def _is_worth_compiling(call: Call, chain: list[_Link], sources: _Values, out: Array) -> bool:
    """A program copies its operands in and out, which a short chain doesn't repay."""
    return (
        call.xp is np
        and len(chain) >= _SHORTEST_PROGRAM
        and out.size > 1
        and all(link.node.op_type in OPERATORS for link in chain)
        and all(link.call.attr("approximate") != "tanh" for link in chain)
        and all(x.dtype == np.float32 for x in sources.values())
    )


def _by_program(call: Call, chain: list[_Link], sources: _Values, targets: _Targets) -> None:
    made = [link.node.outputs[0] for link in chain]
    row = {value: index for index, value in enumerate([*sources, *made])}
    program = np.array(
        [
            (OPERATORS.index(n.op_type), row[n.outputs[0]], row[n.inputs[0]], row[n.inputs[-1]])
            for n in (link.node for link in chain)
        ]
    )
    out = targets[0][1]
    # Half of the scratch space, so that the registers stay nearer to the cache.
    boxes = list(tiles(call, out.shape, bytes_each=2 * out.itemsize * len(row)))
    registers = call.scratch((len(row), math.prod(extents(boxes[0]))), np.float32)
    for tile in boxes:
        box = extents(tile)
        length = math.prod(box)
        for value, x in sources.items():
            if x.size > 1 or tile is boxes[0]:  # A single number stays in its register.
                registers[row[value], :length].reshape(box)[...] = part(x, tile)
        run_program(program, registers, length)
        for value, target in targets:
            target[tile] = registers[row[value], :length].reshape(box)


def _by_formulas(
    call: Call, chain: list[_Link], sources: _Values, targets: _Targets, forms: _Values
) -> None:
    """A result may lie over an input, so only the last link writes straight to its place."""
    last = chain[-1].node.outputs[0] if chain else None
    direct = {value: out for value, out in targets if value is last and len(targets) == 1}
    held_bytes = sum(forms[link.node.outputs[0]].dtype.itemsize for link in chain)
    for tile in tiles(call, targets[0][1].shape, bytes_each=2 * held_bytes + _FORMULA_BYTES):
        box = extents(tile)
        held = {value: part(x, tile) for value, x in sources.items()}
        for link in chain:
            made = link.node.outputs[0]
            if made in direct:
                held[made] = part(direct[made], tile)
            else:
                held[made] = call.scratch(_within(box, forms[made].shape), forms[made].dtype)
            apply(link.call, held[made], [held[value] for value in link.node.inputs])
        if not direct:
            for value, out in targets:
                out[tile] = held[value]


def _within(box: tuple[int, ...], shape: tuple[int, ...]) -> tuple[int, ...]:
    """The size of a tile of a value that broadcasts to the results."""
    return tuple(map(min, box[len(box) - len(shape) :], shape))
