"""One walk over each graph that folds, bypasses and merges nodes, and one back that drops the dead.

A node is visited after all that it reads, so one walk finds everything. It uses only proven shapes
and true constants, so it needs no guard. Its choices follow the order of the nodes, never their
names.

Postcondition: the same interface and function, and the same random nodes in the same order, apart
from those in a branch that is never taken.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass

import onnx_ir as ir

from lowtide.graph.onnx.files import OnnxModel, clone_model
from lowtide.graph.onnx.inference import tensor_info
from lowtide.graph.onnx.operators import draws_numbers, is_branch, is_standard, randomness
from lowtide.graph.onnx.structure import FreshNames, bodies, graphs_within, name_of
from lowtide.graph.onnx.symbolic import prove_shapes
from lowtide.graph.onnx.tensor_info import TensorInfo
from lowtide.passes.builder import Builder
from lowtide.passes.edits import bypass, can_return, discard, graph_of, hoist
from lowtide.passes.simplify.constants import Stored
from lowtide.passes.simplify.folding import folded, proven_env
from lowtide.passes.simplify.no_ops import Knowledge, handed_on

_SMALL_BYTES = 1 << 10

_MOST_LITERAL_ELEMENTS = 8

_NEVER_MERGED = {"Constant", "DequantizeLinear"}
"""Equal constants are merged last. A runtime fuses each DequantizeLinear into its one reader."""


@dataclass(frozen=True)
class Simplified:
    model: OnnxModel
    counts: Mapping[str, int]
    """Of what was taken out, by kind. It is empty if nothing was."""


def simplify(
    model: OnnxModel, sample: Mapping[str, TensorInfo], *, merge_large: bool
) -> Simplified:
    """`sample` has one run's shapes by name, and gives only types and an idea of sizes.

    A large value that is made twice may be so on purpose, to be freed in between.
    """
    model = clone_model(model)

    def may_merge(value: ir.Value) -> bool:
        info = sample.get(name_of(value))
        return merge_large or (info is not None and info.nbytes <= _SMALL_BYTES)

    sweep = _Sweep(model.ir, sample, may_merge)
    # First too, or a weight with a dead reader would seem to be needed after it is folded.
    sweep.counts.update(sweep.drop_dead(model.ir.graph))
    sweep.visit(model.ir.graph)
    sweep.drop_dead(model.ir.graph)
    return Simplified(model, sweep.counts)


class Expressions:
    """A weight is read only once another node looks alike in everything else."""

    def __init__(self, stored: Stored) -> None:
        self._stored = stored
        self._by_form: dict[Hashable, ir.Node] = {}
        self._by_contents: dict[Hashable, ir.Node] = {}

    def first_like(self, node: ir.Node) -> ir.Node:
        """The node itself, unless it repeats one that was shown before."""
        if node.op_type in _NEVER_MERGED or draws_numbers(node):
            return node
        if (rival := self._by_form.setdefault(self._key(node, self._stored.form), node)) is node:
            return node
        self._by_contents.setdefault(self._key(rival, self._stored.contents), rival)
        return self._by_contents.setdefault(self._key(node, self._stored.contents), node)

    def _key(self, node: ir.Node, describe: Callable[[ir.Value], Hashable]) -> Hashable:
        """Weights that happen to be equal count as one only where that saves work in a run."""
        tensors = {value: self._stored.tensor(value) for value in filter(None, node.inputs)}
        works = any(tensor is None for tensor in tensors.values())
        constants = {
            value: describe(value)
            for value, tensor in tensors.items()
            if tensor is not None and (works or tensor.size <= _MOST_LITERAL_ELEMENTS)
        }
        return (
            node.op_type,
            tuple(value and constants.get(value, value) for value in node.inputs),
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
        self,
        model: ir.Model,
        sample: Mapping[str, TensorInfo],
        may_merge: Callable[[ir.Value], bool],
    ) -> None:
        self.counts: Counter[str] = Counter()
        self._model, self._may_merge, self._is_random = model, may_merge, randomness(model)
        self._opset = model.opset_imports.get("", 1)
        self._stored, self._build = Stored(model), Builder(FreshNames(model.graph))
        self._known = _knowledge(model, sample)

    def visit(self, graph: ir.Graph) -> None:
        self._learn_weights(graph)
        seen = Expressions(self._stored)
        pending = list(reversed(graph))
        while pending:
            node = pending.pop()
            if (branch := self._taken_branch(node)) is not None:
                self._learn_weights(branch)
                pending += reversed(branch)
                bypass(node, hoist(branch, node))
                self.counts["constant If"] += 1
            elif bodies(node):
                for body in bodies(node):
                    self.visit(body)
            elif is_standard(node):
                self._learn(node)
                if kind := self._bypassed(node) or self._folded(node) or self._merged(node, seen):
                    self.counts[kind] += 1

    def drop_dead(self, graph: ir.Graph) -> Counter[str]:
        dropped: Counter[str] = Counter()
        for node in list(reversed(graph)):
            if any(map(_is_used, node.outputs)) or self._is_random(node):
                for body in bodies(node):
                    dropped += self.drop_dead(body)
            else:
                discard(node)
                dropped["dead node"] += 1
        for name, weight in list(graph.initializers.items()):
            if not (_is_used(weight) or self._stored.is_replaceable(weight)):
                del graph.initializers[name]
                dropped["unused weight"] += 1
        return dropped

    def _learn_weights(self, graph: ir.Graph) -> None:
        for weight in graph.initializers.values():
            if (tensor := self._stored.tensor(weight)) is not None:
                self._known.env[weight] = tensor_info(tensor)

    def _learn(self, node: ir.Node) -> None:
        env = self._known.env
        results = zip(node.outputs, proven_env(node, env, self._opset), strict=False)
        env.update((value, info) for value, info in results if info)

    def _taken_branch(self, node: ir.Node) -> ir.Graph | None:
        condition = self._known.data(node.inputs[0]) if is_branch(node) else None
        if condition is None or condition.size != 1:
            return None
        return node.attributes["then_branch" if condition.item() else "else_branch"].as_graph()

    def _bypassed(self, node: ir.Node) -> str | None:
        if (source := handed_on(node, self._known)) is None:
            return None
        if node.outputs[0].is_graph_output() and not can_return(source, node):
            return None
        bypass(node, [source])
        return "no-op"

    def _folded(self, node: ir.Node) -> str | None:
        if (tensors := folded(node, self._known.env, self._stored)) is None:
            return None
        pairs = zip(node.outputs, tensors, strict=True)
        bypass(node, [self._store(tensor, value, node) for value, tensor in pairs])
        return "constant node"

    def _store(self, tensor: ir.TensorProtocol, value: ir.Value, node: ir.Node) -> ir.Value:
        """As a weight, unless it must be a node's result."""
        if value.is_graph_output():
            stored = ir.Value(name=value.name)
            self._build.node("Constant", outputs=[stored], name=f"{node.name}:folded", value=tensor)
            self._build.insert_before(node)
        else:
            stored = ir.val(value.name, tensor.dtype, tensor.shape.numpy(), const_value=tensor)
            graph_of(node).register_initializer(stored)
        self._known.env[stored] = self._known.env[value]
        return stored

    def _merged(self, node: ir.Node, seen: Expressions) -> str | None:
        if not all(self._may_merge(value) for value in node.outputs if value.name):
            return None
        if (earlier := seen.first_like(node)) is node:
            return None
        bypass(node, earlier.outputs)
        return "repeated node"


def _is_used(value: ir.Value) -> bool:
    return value.is_graph_output() or bool(value.uses())


def _knowledge(model: ir.Model, sample: Mapping[str, TensorInfo]) -> Knowledge:
    """It starts with shapes alone. The sweep adds the contents that it may fold."""
    graphs = list(graphs_within(model.graph))
    made = (value for graph in graphs for node in graph for value in node.outputs)
    given = (value for graph in graphs for value in (*graph.inputs, *graph.initializers.values()))
    seen = {value: sample[name_of(value)] for value in (*given, *made) if value.name in sample}
    shapes = prove_shapes(model, seen)
    fixed = {value: info for value, tensor in shapes.items() if (info := tensor.info)}
    env = {value: TensorInfo(info.dtype, info.shape) for value, info in fixed.items()}
    return Knowledge(env, shapes, {value: info.dtype for value, info in seen.items()})
