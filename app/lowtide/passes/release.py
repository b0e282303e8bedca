"""Makes onnxruntime free each tensor after its last reader, with no session option to set.

By default it holds two to four times the live bytes, for two reasons:

- From the second run on it allocates one block for all tensors, beside what the first run took.
  It skips that for a body that captures something other than a tensor. So the model's nodes move
  into a branch of an If that is always taken, and that and each loop's body read an empty sequence.
- It keeps a dead tensor's buffer for the next tensor that it knows will have the same shape. So,
  with `hide_shapes`, a run-time zero is added to shapes, so that it can't infer them.

That zero, which also decides the If, comes out of a Loop, which onnxruntime does not fold.

Where loops would slow a small request, a guard on the inputs' sizes decides the If instead, and
the other branch has the original nodes. Or there is no If, and only the loops' bodies are released.

Precondition: `release_obstacle` finds none.
Postcondition: the same interface and the same function. Large weights stay outside the If, where
they are held once.
"""

from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, replace
from functools import partial
from types import MappingProxyType
from typing import Literal

import onnx_ir as ir

from lowtide.contract.quantities import format_bytes
from lowtide.contract.wording import listing
from lowtide.graph.onnx.conversion import opset_of
from lowtide.graph.onnx.costs import flops
from lowtide.graph.onnx.files import OnnxModel, clone_model
from lowtide.graph.onnx.operators import constant_values, is_operator, reads, resize_sizes
from lowtide.graph.onnx.schemas import BROADCASTING_OPSET
from lowtide.graph.onnx.structure import FreshNames, graphs_within, name_of, real_inputs, values_of
from lowtide.graph.onnx.writer import MOST_INNER_BYTES
from lowtide.passes.base import (
    Applied,
    Constraints,
    Inapplicable,
    Pass,
    Proposal,
    small_request_limit,
)
from lowtide.passes.builder import Term, TermBuilder
from lowtide.passes.captures import bring_weights_near, opaque_zero
from lowtide.passes.edits import drop_unused, redirect, replacement_for
from lowtide.passes.onnx_program import OnnxProgram, SizedModel
from lowtide.passes.size_guard import SizeGuard, size_guard
from lowtide.passes.small_requests import small_run

_SEQUENCES_OPSET = 11
_IF_GIVES_SEQUENCES_OPSET = 13

WRAPPER = "release/If"
"""The name of the If. The sample takes its first branch."""


@dataclass(frozen=True)
class Releasing:
    form: Literal["wrapped", "guarded", "bodies"] = "wrapped"
    hides_shapes: bool = False


class Release(Pass[OnnxProgram, Releasing]):
    name = "release"
    parameters = Releasing

    def propose(
        self, program: OnnxProgram, constraints: Constraints
    ) -> Iterator[Proposal[Releasing]]:
        if obstacle := release_obstacle(program.model):
            raise Inapplicable(obstacle)
        limit = small_request_limit(constraints.max_overhead)
        hiding = [False] if _is_convolutional(program.sized) else [False, True]
        if (loops := program.loops) is None or _wrapped_overhead(program) <= limit:
            yield from (Proposal(Releasing("wrapped", each)) for each in hiding)
            return
        if loops.small_overhead <= limit:
            yield Proposal(Releasing("bodies"))
        if size_guard(program):
            yield from (Proposal(Releasing("guarded", each)) for each in hiding)

    def apply(self, program: OnnxProgram, parameters: Releasing) -> Applied[OnnxProgram]:
        if parameters.form == "bodies":
            summary = "Kept onnxruntime from preallocating for the loops' bodies."
            return Applied(replace(program, wrap=release_bodies), summary)
        guard = size_guard(program) if parameters.form == "guarded" else None
        env, outputs = program.sized.env, program.model.ir.graph.outputs
        ranks = {name_of(value): env[value].rank for value in outputs if value in env}
        wrap = partial(release, hide_shapes=parameters.hides_shapes, guard=guard, ranks=ranks)
        small_overhead = 0.0 if guard else _wrapped_overhead(program)
        loops = program.loops and replace(program.loops, small_overhead=small_overhead)
        return Applied(replace(program, wrap=wrap, loops=loops), _described(parameters, guard))


def _wrapped_overhead(program: OnnxProgram) -> float:
    """Of a small request, if it runs the loops within an If."""
    if program.loops is None:
        return 0.0
    return program.loops.source.analysis(small_run).overhead_of(program.sized, within_if=True)


def _described(parameters: Releasing, guard: SizeGuard | None) -> str:
    summary = (
        "Wrapped the model in an If, and hid its shapes, so that onnxruntime frees each tensor "
        "after its last reader."
        if parameters.hides_shapes
        else "Wrapped the model in an If that keeps onnxruntime from preallocating."
    )
    if guard is None:
        return summary
    return (
        f"{summary} A request for which the original nodes need at most "
        f"{format_bytes(int(guard.most_bytes))} runs those, and pays for no loop."
    )


def _is_convolutional(sized: SizedModel) -> bool:
    """Convolutions need shapes for their fusions. Those in a loop keep the shapes of its slices."""
    work = {node: flops(node, sized.env) for node in sized.model.ir.graph}
    convolutions = (node for node in work if is_operator(node, "Conv", "ConvTranspose"))
    return sum(work[node] for node in convolutions) > sum(work.values()) / 2


def release_obstacle(model: OnnxModel) -> str | None:
    """Why the model can't be wrapped, if it can't."""
    graph, constants = model.ir.graph, constant_values(model.ir)
    closing = _closing_nodes(graph)

    def is_made_inside(value: ir.Value | None) -> bool:
        return (
            value is not None
            and value not in constants
            and value.producer() not in (None, *closing)
        )

    made = list(filter(is_made_inside, graph.outputs))
    if not made and not any(is_made_inside(node.inputs[0]) for node in closing):
        return "No output is computed from the model's inputs."
    if opset_of(model) < BROADCASTING_OPSET:
        return f"It needs opset {BROADCASTING_OPSET} or later."
    gives_sequences = opset_of(model) >= _IF_GIVES_SEQUENCES_OPSET
    kinds = (ir.TensorType, ir.SequenceType) if gives_sequences else ir.TensorType
    if others := [str(value.name) for value in made if not isinstance(value.type, kinds)]:
        return f"It needs outputs that are declared as tensors, unlike {listing(others)}."
    return None


def release(
    model: OnnxModel,
    *,
    hide_shapes: bool = False,
    guard: SizeGuard | None = None,
    ranks: Mapping[str, int] = MappingProxyType({}),
) -> OnnxModel:
    """`ranks` are the outputs' at the sample, by name. No answer depends on them."""
    model = clone_model(model)
    graph, constants = model.ir.graph, constant_values(model.ir)
    hoisted = _weight_preparation(graph, constants)
    closing = [node for node in _closing_nodes(graph) if node not in hoisted]
    own_nodes = [node for node in graph if node not in hoisted and node not in closing]
    readers, results = list(graph.subgraphs()), _results(graph, closing)
    build = TermBuilder(FreshNames(graph), opset_of(model), prefix="release/")
    graph.remove([*own_nodes, *closing])
    branch = ir.Graph([], [], nodes=own_nodes, name=build.names.like("model"))
    zero = opaque_zero(build.nested())
    graph.extend(zero.build.taken() if hide_shapes or not guard else [])
    _move_small_weights(graph, branch)
    if hide_shapes:
        _hide_reshaped(branch, zero, constants)
        _hide_resized(branch, zero, constants)
        _hide_inputs(zero, real_inputs(model.ir), before=own_nodes[0])
    returned = _return_from(graph, branch, results, build.names)
    if guard:
        wanted = [results.index(value) for value in returned]
        other = _original_branch(graph, guard.original.model, wanted, build)
        condition, readers = guard.is_large(build, graph), [*readers, *graphs_within(other)]
    else:
        other = _never_taken(branch, [ranks.get(name_of(v), 0) for v in returned.values()], zero)
        condition = build.op("Equal", zero, 0)
    graph.extend(build.taken())
    if opset_of(model) >= _SEQUENCES_OPSET:
        _capture_sequence(graph, [branch, *readers], build)
    branches = {"then_branch": branch, "else_branch": other}
    build.node("If", condition.value, outputs=[*returned.values()], name=WRAPPER, **branches)
    graph.extend([*build.taken(), *closing])
    for node in closing:
        redirect(node, returned)
    bring_weights_near(model.ir)
    return model


def release_bodies(model: OnnxModel) -> OnnxModel:
    """With no If around them, the kernels of a loop keep their packed weights."""
    model = clone_model(model)
    graph = model.ir.graph
    build = TermBuilder(FreshNames(graph), opset_of(model), prefix="release/")
    own_nodes, own_bodies = list(graph), list(graph.subgraphs())
    graph.remove(own_nodes)
    _capture_sequence(graph, own_bodies, build)
    graph.extend(own_nodes)
    return model


def _results(graph: ir.Graph, closing: list[ir.Node]) -> list[ir.Value]:
    """What must exist after the If: the outputs, and the closing nodes' inputs."""
    return [*graph.outputs, *(value for node in closing for value in reads(node))]


def _return_from(
    graph: ir.Graph, branch: ir.Graph, results: list[ir.Value], names: FreshNames
) -> dict[ir.Value, ir.Value]:
    """Has the branch return the results that it makes. Gives what stands for each in the graph."""
    listed, inside = list(graph.outputs), {value for node in branch for value in node.outputs}
    for value in inside.intersection(results[len(listed) :]):
        value.type = ir.TensorType(ir.DataType.FLOAT)
    returned = {value: replacement_for(value) for value in results if value in inside}
    graph.outputs.clear()
    for value in returned:
        value.name, value.shape = names.like(f"{value.name}:inside"), None
        branch.outputs.append(value)
    graph.outputs.extend(returned.get(value, value) for value in listed)
    return returned


def _original_branch(
    graph: ir.Graph, original: OnnxModel, wanted: list[int], build: TermBuilder
) -> ir.Graph:
    """The original's nodes on the graph's inputs and large weights, giving the `wanted` results."""
    copy = clone_model(original).ir
    own, closing = copy.graph, _closing_nodes(copy.graph)
    hoisted = _weight_preparation(own, constant_values(copy))
    shared = _counterparts(own, hoisted, graph)
    results = _results(own, closing)
    returned = [results[at] for at in wanted]
    own.outputs.clear()
    own.inputs.clear()
    for value, counterpart in shared.items():
        value.replace_all_uses_with(counterpart)
    for value in returned:
        if value in shared or value.producer() is None or value.is_graph_output():
            value = build.emit("Identity", shared.get(value, value))
            own.extend(build.taken())
        value.type, value.shape = value.type or ir.TensorType(ir.DataType.FLOAT), None
        own.outputs.append(value)
    drop_unused(own)
    for each in graphs_within(own):
        for item in (each, *each, *values_of(each)):
            item.name = build.names.like(f"{item.name}:small")
    return own


def _counterparts(
    own: ir.Graph, hoisted: Set[ir.Node], outer: ir.Graph
) -> dict[ir.Value, ir.Value]:
    """The outer graph's equals of another's inputs, large weights and `hoisted` results."""
    known = ir.convenience.create_value_mapping(outer, include_subgraphs=False)
    found = {value: known[name_of(value)] for value in own.inputs}
    for name, weight in own.initializers.items():
        if name in known and known[name].const_value is weight.const_value:
            found[weight] = known[name]
    twins = {node.name: node for node in outer}
    for node in (each for each in own if each in hoisted and each.name in twins):
        twin, inputs = twins[node.name], [value and found.get(value) for value in node.inputs]
        if (twin.op_type, [*twin.inputs], twin.attributes) == (
            node.op_type,
            inputs,
            node.attributes,
        ):
            found.update(zip(node.outputs, twin.outputs, strict=True))
    return found


def _never_taken(branch: ir.Graph, ranks: list[int], zero: Term) -> ir.Graph:
    """An else branch. It agrees with `branch` on its outputs' types and, for OpenVINO, ranks."""
    never = ir.Graph([], [], nodes=[], name=zero.build.names.like("never"))
    for value, rank in zip(branch.outputs, ranks, strict=True):
        build = zero.build.nested()
        if isinstance(value.type, ir.SequenceType):
            stand_in = build.op("SequenceEmpty", dtype=value.dtype)
        else:
            shaped = build.op("Reshape", zero, [1] * rank) if rank else zero
            stand_in = build.op("Cast", shaped, to=value.dtype)
        never.extend(build.nodes)
        never.outputs.append(stand_in.value)
    return never


def _closing_nodes(graph: ir.Graph) -> list[ir.Node]:
    """A final ZipMap and the Identity nodes after it. They stay outside: an If returns no map."""
    found: list[ir.Node] = []
    for node in graph:
        hands_on = node.op_type == "Identity" and any(each in found for each in node.predecessors())
        if node.op_type == "ZipMap" or hands_on:
            found.append(node)
    return found if all(each in found for node in found for each in node.successors()) else []


def _move_small_weights(graph: ir.Graph, branch: ir.Graph) -> None:
    for name, weight in list(graph.initializers.items()):
        is_interface = weight.is_graph_input() or weight.is_graph_output()
        read_outside = any(reader.graph is graph for reader in weight.consumers())
        if not (_is_large(weight) or is_interface or read_outside):
            branch.register_initializer(graph.initializers.pop(name))


def _weight_preparation(graph: ir.Graph, constants: Set[ir.Value]) -> set[ir.Node]:
    """The nodes that make a large weight out of another, and what they read.

    A tied embedding's transpose is one. Folded inside the If, its result would be held twice.
    """
    large = {value for value in graph.initializers.values() if _is_large(value)}
    hoisted: set[ir.Node] = set()
    for node in graph:
        folds = constants >= set(node.outputs) and node.op_type != "DequantizeLinear"
        if folds and (large.intersection(node.inputs) or any(map(_is_large, node.outputs))):
            large.update(node.outputs)
            hoisted.add(node)
    for node in reversed(graph):
        if node in hoisted:
            hoisted.update(node.predecessors())
    return hoisted


def _is_large(value: ir.Value) -> bool:
    tensor = ir.convenience.get_const_tensor(value)
    return tensor is not None and tensor.nbytes > MOST_INNER_BYTES


def _capture_sequence(graph: ir.Graph, readers: list[ir.Graph], build: TermBuilder) -> None:
    sequence = build.emit("SequenceEmpty")
    graph.extend(build.taken())
    for body in readers:
        build.emit("SequenceLength", sequence)
        body.extend(build.taken())


def _hide_reshaped(branch: ir.Graph, zero: Term, constants: Set[ir.Value]) -> None:
    """Drops declared shapes, and adds the zero to each Reshape's, so that none can be inferred."""
    for node in list(branch):
        for value in node.outputs:
            value.shape = value.shape if value.is_graph_output() else None
        reshapes = is_operator(node, "Reshape") and node.inputs[0] not in constants
        if reshapes and (shape := node.inputs[1]):
            build = zero.build.nested()
            node.replace_input_with(1, (build.of(shape) + zero).value)
            build.insert_before(node)


def _hide_inputs(zero: Term, inputs: list[ir.Value], before: ir.Node) -> None:
    for value in inputs:
        uses = [use for use in value.uses() if use.node.op_type not in ("Shape", "ZipMap")]
        if uses and isinstance(value.type, ir.TensorType) and len(value.shape or ()) > 1:
            given = zero.build.nested().of(value)
            hidden = given.reshaped(given.op("Shape") + zero)
            given.build.insert_before(before)
            for node, position in uses:
                node.replace_input_with(position, hidden.value)


def _hide_resized(branch: ir.Graph, zero: Term, constants: Set[ir.Value]) -> None:
    """onnxruntime refuses a Resize if it knows the rank of its data but not its sizes' length."""
    for node, sizes in resize_sizes(branch):
        if sizes not in constants and (data := node.inputs[0]):
            given = zero.build.nested().of(data)
            node.replace_input_with(0, given.reshaped(given.op("Shape") + zero).value)
            given.build.insert_before(node)
