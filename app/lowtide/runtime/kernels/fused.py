"""A function of elementwise nodes as one kernel: each tile goes through all of them in cache."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import onnx_ir as ir

from lowtide.graph.onnx.operators import is_elementwise, is_standard
from lowtide.runtime.kernels import as_results, kernel_for
from lowtide.runtime.kernels.call import Array, Call, Kernel, Unsupported
from lowtide.runtime.kernels.elementwise import apply, common_shape
from lowtide.runtime.kernels.formulas import result_type
from lowtide.runtime.kernels.reference import reference_kernel
from lowtide.runtime.kernels.tiles import Tile, extents, part, tiles

_Values = dict[ir.Value | None, Array]
_STEPS = "steps"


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
    return _Step(node, Call(caller.xp, bound, opset, rng=caller.rng))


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
    dtypes = {value: None if x is None else x.dtype for value, x in values.items()}
    stand_ins = dict(values)
    for step in chain:
        made, read = step.node.outputs[0], step.node.inputs
        dtypes[made] = result_type(step.call, [dtypes[value] for value in read])
        stand_ins[made] = _Shaped(common_shape([stand_ins[value] for value in read]))
    shape = stand_ins[results[0]].shape
    if any(stand_ins[value].shape != shape for value in results):
        raise Unsupported
    outs = [call.out(index, shape, dtypes[value]) for index, value in enumerate(results)]
    used = {value for step in chain for value in step.node.inputs} | set(results)
    sources = {value: x for value, x in values.items() if value in used}
    registers: _Values = {}
    for tile in tiles(call, shape):
        box = extents(tile)
        held = {value: part(x, tile) for value, x in sources.items()}
        for step in chain:
            made = step.node.outputs[0]
            if step is chain[-1] and results == [made]:
                held[made] = _at(outs[0], tile)
            else:
                if made not in registers:
                    registers[made] = call.xp.empty(math.prod(box), dtypes[made])
                own = _within(box, stand_ins[made].shape)
                held[made] = registers[made][: math.prod(own)].reshape(own)
            apply(step.call, held[made], [held[value] for value in step.node.inputs])
        if not chain or results != [chain[-1].node.outputs[0]]:
            for value, out in zip(results, outs, strict=True):
                out[tile] = held[value]
    return outs


@dataclass(frozen=True)
class _Shaped:
    shape: tuple[int, ...]


def _at(array: Array, tile: Tile) -> Array:
    return array[tile] if tile else array


def _within(box: tuple[int, ...], shape: tuple[int, ...]) -> tuple[int, ...]:
    """The size of a tile of a value that broadcasts to the results."""
    return tuple(map(min, box[len(box) - len(shape) :], shape))
