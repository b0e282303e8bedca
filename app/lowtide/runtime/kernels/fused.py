"""A function of elementwise nodes as one kernel: each tile goes through all of them in cache."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.operators import is_elementwise, is_standard
from lowtide.runtime.kernels import as_results, kernel_for
from lowtide.runtime.kernels.call import Array, Call, Kernel, Unsupported
from lowtide.runtime.kernels.cpu.chains import OPERATORS, run_program
from lowtide.runtime.kernels.elementwise import apply, common_shape
from lowtide.runtime.kernels.formulas import result_type
from lowtide.runtime.kernels.reference import reference_kernel
from lowtide.runtime.kernels.tiles import extents, part, tiles

_Values = dict[ir.Value | None, Array]
_Targets = list[tuple[ir.Value, Array]]
_STEPS = "steps"
_SHORTEST_PROGRAM = 3
_FORMULA_BYTES = 24
"""For each element, the most that a formula takes beside its operands and its result."""


@dataclass(frozen=True)
class _Form:
    """Stands for a value that never exists whole."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]


@dataclass(frozen=True)
class _Step:
    node: ir.Node
    call: Call
    """Of a copy of the node, whose attributes are those that the caller gave."""


def fused_kernel(function: ir.Function, opset: int) -> Kernel:
    """Nodes that aren't elementwise, such as constants, run whole and first, with all they read."""
    ahead = _nodes_ahead(function)

    def kernel(call: Call) -> list[Array]:
        if _STEPS not in call.memo:
            call.memo[_STEPS] = [_bind(node, function, call, opset) for node in function]
        values: _Values = {None: None}
        values.update((value, call.input(index)) for index, value in enumerate(function.inputs))
        chain = []
        for step in call.memo[_STEPS]:
            if step.node in ahead:
                values.update(zip(step.node.outputs, _whole(step, values), strict=False))
            else:
                chain.append(step)
        return _run_chain(call, chain, values, list(function.outputs)[: len(call.node.outputs)])

    return kernel


def _nodes_ahead(function: ir.Function) -> set[ir.Node]:
    ahead: set[ir.Node] = set()
    for node in reversed(function):
        if node in ahead or not is_elementwise(node):
            ahead.update([node, *node.predecessors()])
    return ahead


def _bind(node: ir.Node, function: ir.Function, caller: Call, opset: int) -> _Step:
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
    return _Step(node, Call(caller.xp, bound, opset, space=caller.space, rng=caller.rng))


def _whole(step: _Step, values: _Values) -> list[Array]:
    step.call.inputs = [values[value] for value in step.node.inputs]
    try:
        return list(as_results(kernel_for(step.node)(step.call)))
    except Unsupported:
        return reference_kernel(step.call)
    finally:
        step.call.inputs = ()


def _run_chain(
    call: Call, chain: list[_Step], values: _Values, results: list[ir.Value]
) -> list[Array]:
    forms = dict(values)
    for step in chain:
        read = [forms[value] for value in step.node.inputs]
        dtype = result_type(step.call, [None if x is None else x.dtype for x in read])
        forms[step.node.outputs[0]] = _Form(common_shape(read), dtype)
    shape = forms[results[0]].shape
    if any(forms[value].shape != shape for value in results):
        raise Unsupported
    outs = [call.out(index, shape, forms[value].dtype) for index, value in enumerate(results)]
    used = {value for step in chain for value in step.node.inputs} | set(results)
    sources = {value: x for value, x in values.items() if value in used}
    targets = list(zip(results, outs, strict=True))
    if _is_worth_compiling(call, chain, sources, outs[0]):
        _by_program(call, chain, sources, targets)
    else:
        _by_formulas(call, chain, sources, targets, forms)
    return outs


def _is_worth_compiling(call: Call, chain: list[_Step], sources: _Values, out: Array) -> bool:
    """A program copies its operands in and out, which a short chain doesn't repay."""
    return (
        call.xp is np
        and len(chain) >= _SHORTEST_PROGRAM
        and out.size > 1
        and all(step.node.op_type in OPERATORS for step in chain)
        and all(step.call.attr("approximate") != "tanh" for step in chain)
        and all(x.dtype == np.float32 for x in sources.values())
    )


def _by_program(call: Call, chain: list[_Step], sources: _Values, targets: _Targets) -> None:
    made = [step.node.outputs[0] for step in chain]
    row = {value: index for index, value in enumerate([*sources, *made])}
    program = np.array(
        [
            (OPERATORS.index(n.op_type), row[n.outputs[0]], row[n.inputs[0]], row[n.inputs[-1]])
            for n in (step.node for step in chain)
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
            if x.size > 1 or tile is boxes[0]:
                registers[row[value], :length].reshape(box)[...] = part(x, tile)
        run_program(program, registers, length)
        for value, target in targets:
            target[tile] = registers[row[value], :length].reshape(box)


def _by_formulas(
    call: Call, chain: list[_Step], sources: _Values, targets: _Targets, forms: _Values
) -> None:
    """A result may lie over an input, so only the last step writes straight to its place."""
    last = chain[-1].node.outputs[0] if chain else None
    direct = {value: out for value, out in targets if value is last and len(targets) == 1}
    held_bytes = sum(forms[step.node.outputs[0]].dtype.itemsize for step in chain)
    for tile in tiles(call, targets[0][1].shape, bytes_each=2 * held_bytes + _FORMULA_BYTES):
        box = extents(tile)
        held = {value: part(x, tile) for value, x in sources.items()}
        for step in chain:
            made = step.node.outputs[0]
            if made in direct:
                held[made] = part(direct[made], tile)
            else:
                held[made] = call.scratch(_within(box, forms[made].shape), forms[made].dtype)
            apply(step.call, held[made], [held[value] for value in step.node.inputs])
        for value, out in () if direct else targets:
            out[tile] = held[value]


def _within(box: tuple[int, ...], shape: tuple[int, ...]) -> tuple[int, ...]:
    """The size of a tile of a value that broadcasts to the results."""
    return tuple(map(min, box[len(box) - len(shape) :], shape))
