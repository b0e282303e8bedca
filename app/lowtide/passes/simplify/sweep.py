"""One walk over each graph that folds, bypasses and merges nodes, and one back that drops the dead.

A node is visited after all that it reads, so one walk finds everything. It uses only proven shapes
and true constants, so it needs no guard. Its choices follow the order of the nodes, never their
names.

Postcondition: the same interface and function, and the same random nodes in the same order, apart
from those in a branch that is never taken.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping

import onnx_ir as ir

from lowtide.graph.onnx.files import OnnxModel, clone_model
from lowtide.graph.onnx.inference import tensor_info
from lowtide.graph.onnx.operators import draws_numbers, is_branch, is_standard, randomness
from lowtide.graph.onnx.structure import FreshNames, bodies, graphs_within, name_of
from lowtide.graph.onnx.symbolic import prove_shapes
from lowtide.graph.onnx.tensor_info import TensorInfo
from lowtide.passes.builder import Builder
from lowtide.passes.edits import bypass, can_return, drop_unused, graph_of, hoist
from lowtide.passes.simplify.constants import Constants, folded, proven_env
from lowtide.passes.simplify.no_ops import ProvenFacts, forwarded_input

_SMALL_BYTES = 1 << 10

_MOST_LITERAL_ELEMENTS = 8

_NEVER_MERGED = {"Constant", "DequantizeLinear"}
"""Equal constants are merged last. A runtime fuses each DequantizeLinear into its one reader."""


def simplify(
    model: OnnxModel, sample: Mapping[str, TensorInfo], *, merge_large: bool
) -> tuple[OnnxModel, Mapping[str, int]]:
    """A simpler clone, and how many nodes and weights it lacks, by kind.

    `sample` has one run's shapes by name, and gives only types and an idea of sizes.
    A large value that is made twice may be so on purpose, to be freed in between.
    """
    model = clone_model(model)
    sweep = _Sweep(model.ir, sample, merge_large)
    # First too, or a weight with a dead reader would seem to be needed after it is folded.
    sweep.counts.update(sweep.drop_dead(model.ir.graph))
    sweep.visit(model.ir.graph)
    sweep.drop_dead(model.ir.graph)
    return model, sweep.counts


class _CommonSubexpressions:
    """Finds the nodes of one graph that compute what an earlier one has.

    A weight's contents are read only once two nodes agree in everything else.
    """

    def __init__(self, constants: Constants) -> None:
        self._constants = constants
        self._by_form: dict[Hashable, ir.Node] = {}
        self._by_contents: dict[Hashable, ir.Node] = {}

    def first_equal(self, node: ir.Node) -> ir.Node:
        """The first node given here that computes the same, which may be this one."""
        if node.op_type in _NEVER_MERGED or draws_numbers(node):
            return node
        if (
            candidate := self._by_form.setdefault(self._key(node, self._constants.form), node)
        ) is node:
            return node
        self._by_contents.setdefault(self._key(candidate, self._constants.contents), candidate)
        return self._by_contents.setdefault(self._key(node, self._constants.contents), node)

    def _key(self, node: ir.Node, describe: Callable[[ir.Value], Hashable]) -> Hashable:
        """Weights that happen to be equal count as one only where that saves work in a run."""
        tensors = {value: self._constants.tensor(value) for value in filter(None, node.inputs)}
        works = any(tensor is None for tensor in tensors.values())
        described = {
            value: describe(value)
            for value, tensor in tensors.items()
            if tensor is not None and (works or tensor.size <= _MOST_LITERAL_ELEMENTS)
        }
        return (
            node.op_type,
            tuple(value and described.get(value, value) for value in node.inputs),
            frozenset((name, _literal(each)) for name, each in node.attributes.items()),
            tuple(bool(value.name) for value in node.outputs),
        )


def _literal(attribute: ir.Attr) -> Hashable:
    if attribute.type == ir.AttributeType.TENSOR:
        tensor = attribute.as_tensor()
        return tensor.dtype, tensor.shape.numpy(), tensor.tobytes()
    return repr(attribute.value)


class _Sweep:
    def __init__(
        self, model: ir.Model, sample: Mapping[str, TensorInfo], merge_large: bool
    ) -> None:
        self.counts: Counter[str] = Counter()
        self._sample, self._merge_large, self._is_random = sample, merge_large, randomness(model)
        self._opset = model.opset_imports.get("", 1)
        self._constants, self._build = Constants(model), Builder(FreshNames(model.graph))
        self._known = _proven_facts(model, sample)

    def visit(self, graph: ir.Graph) -> None:
        self._infer_weights(graph)
        seen = _CommonSubexpressions(self._constants)
        pending = list(reversed(graph))
        while pending:
            node = pending.pop()
            if (branch := self._taken_branch(node)) is not None:
                self._infer_weights(branch)
                pending += reversed(branch)
                bypass(node, hoist(branch, node))
                self.counts["constant If"] += 1
            elif bodies(node):
                for body in bodies(node):
                    self.visit(body)
            elif is_standard(node):
                self._infer(node)
                if kind := self._bypassed(node) or self._folded(node) or self._merged(node, seen):
                    self.counts[kind] += 1

    def drop_dead(self, graph: ir.Graph) -> Counter[str]:
        drawn = (v for node in filter(self._is_random, graph.all_nodes()) for v in node.outputs)
        return drop_unused(graph, [*drawn, *self._constants.trained])

    def _infer_weights(self, graph: ir.Graph) -> None:
        for weight in graph.initializers.values():
            if (tensor := self._constants.tensor(weight)) is not None:
                self._known.env[weight] = tensor_info(tensor)

    def _infer(self, node: ir.Node) -> None:
        env = self._known.env
        results = zip(node.outputs, proven_env(node, env, self._opset), strict=False)
        env.update((value, info) for value, info in results if info)

    def _taken_branch(self, node: ir.Node) -> ir.Graph | None:
        condition = self._known.data(node.inputs[0]) if is_branch(node) else None
        if condition is None or condition.size != 1:
            return None
        return node.attributes["then_branch" if condition.item() else "else_branch"].as_graph()

    def _bypassed(self, node: ir.Node) -> str | None:
        if (source := forwarded_input(node, self._known)) is None:
            return None
        if node.outputs[0].is_graph_output() and not can_return(source, node):
            return None
        bypass(node, [source])
        return "no-op"

    def _folded(self, node: ir.Node) -> str | None:
        if (tensors := folded(node, self._known.env, self._constants)) is None:
            return None
        pairs = zip(node.outputs, tensors, strict=True)
        bypass(node, [self._store(tensor, value, node) for value, tensor in pairs])
        return "constant node"

    def _store(self, tensor: ir.TensorProtocol, value: ir.Value, node: ir.Node) -> ir.Value:
        """Stores a folded result as a weight, or as a Constant node if the graph returns it."""
        if value.is_graph_output():
            stored = ir.Value(name=value.name)
            self._build.node("Constant", outputs=[stored], name=f"{node.name}:folded", value=tensor)
            self._build.insert_before(node)
        else:
            stored = ir.val(value.name, tensor.dtype, tensor.shape.numpy(), const_value=tensor)
            graph_of(node).register_initializer(stored)
        self._known.env[stored] = self._known.env[value]
        return stored

    def _merged(self, node: ir.Node, seen: _CommonSubexpressions) -> str | None:
        made = (self._sample.get(value.name) for value in node.outputs if value.name)
        if not (self._merge_large or all(info and info.nbytes <= _SMALL_BYTES for info in made)):
            return None
        if (earlier := seen.first_equal(node)) is node:
            return None
        bypass(node, earlier.outputs)
        return "repeated node"


def _proven_facts(model: ir.Model, sample: Mapping[str, TensorInfo]) -> ProvenFacts:
    """The shapes that are proven. The sweep adds the contents of values as it folds them."""
    graphs = list(graphs_within(model.graph))
    made = (value for graph in graphs for node in graph for value in node.outputs)
    given = (value for graph in graphs for value in (*graph.inputs, *graph.initializers.values()))
    seen = {value: sample[name_of(value)] for value in (*given, *made) if value.name in sample}
    shapes = prove_shapes(model, seen)
    fixed = {value: info for value, tensor in shapes.items() if (info := tensor.info)}
    env = {value: TensorInfo(info.dtype, info.shape) for value, info in fixed.items()}
    return ProvenFacts(env, shapes, {value: info.dtype for value, info in seen.items()})
