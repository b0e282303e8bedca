"""What is true of a node whatever its sizes: what it reads, and what kind of operator it is."""

import string
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import onnx_ir as ir

from lowtide.contract.passes import BATCH_STATISTICS
from lowtide.graph.onnx.structure import all_graphs, bodies, graphs_within, is_weight
from lowtide.graph.onnx.traits import Trait, has_trait

KERNEL_DOMAIN = "lowtide.kernels"
"""The domain of the local functions that are fused elementwise kernels."""

GUARD = "lowtide.guard"
"""In a node's metadata: its result says whether a rewrite's assumptions, which the entry lists,
hold. Plans are made for the runs in which they do."""

FAR = 2**63 - 1
"""The end of a Slice that takes all the rest of an axis."""

LEAST_FAR = 2**31 - 1
"""Exporters write this, or more, for such an end."""


_LITERAL_TYPES = {
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


def is_standard(node: ir.Node) -> bool:
    return not node.domain


def is_operator(node: ir.Node, *op_types: str) -> bool:
    """Whether it is one of these standard operators, and no custom one of the same name."""
    return node.op_type in op_types and is_standard(node)


def is_guard(node: ir.Node | None) -> bool:
    return node is not None and GUARD in node.metadata_props


def is_constant(node: ir.Node) -> bool:
    return is_operator(node, "Constant")


def constant_tensor(name: str, attribute: ir.Attr) -> ir.TensorProtocol | None:
    """What a Constant holds in its attribute `name`, if that is a dense tensor or numbers."""
    if name in _LITERAL_TYPES:
        return ir.Tensor(np.array(attribute.value, _LITERAL_TYPES[name]))
    is_tensor = name == "value" and attribute.type == ir.AttributeType.TENSOR
    return attribute.value if is_tensor else None


def fixed_tensor(value: ir.Value) -> ir.TensorProtocol | None:
    """What a weight or a Constant holds. An input's default is not fixed: a caller may feed it."""
    return None if value.is_graph_input() else ir.convenience.get_const_tensor(value)


def before_identities(value: ir.Value) -> ir.Value:
    """The value that a chain of Identity nodes hands on as this one."""
    while (node := value.producer()) and is_operator(node, "Identity"):
        if (given := next(iter(node.inputs), None)) is None:
            break
        value = given
    return value


def is_elementwise(node: ir.Node) -> bool:
    return has_trait(node, Trait.ELEMENTWISE)


def is_view(node: ir.Node) -> bool:
    """Whether the first output is the first input's storage under another shape or name."""
    return has_trait(node, Trait.VIEW) or (is_operator(node, "Dropout") and not _may_train(node))


def is_branch(node: ir.Node) -> bool:
    """Whether exactly one of the node's bodies runs, once."""
    return is_operator(node, "If")


def draws_numbers(node: ir.Node) -> bool:
    """Whether the operator itself is random."""
    return has_trait(node, Trait.RANDOM) or (is_operator(node, "Dropout") and _may_train(node))


def is_quantized(node: ir.Node) -> bool:
    """Whether it rounds to a grid of integers, or computes on one."""
    kind = node.op_type
    return "Quantize" in kind or kind.startswith("QLinear") or kind.endswith(("Integer", "NBits"))


def random_nodes(model: ir.Model) -> set[ir.Node]:
    """The nodes of the main graph that may give other results when they run again."""
    return set(filter(randomness(model), model.graph))


def randomness(model: ir.Model) -> Callable[[ir.Node], bool]:
    """Tells whether a node is random itself, in a body, or in a function that it calls."""
    random_functions: set[ir.OperatorIdentifier] = set()

    def draws(node: ir.Node) -> bool:
        return any(
            draws_numbers(inner) or inner.op_identifier() in random_functions
            for inner in with_nested(node)
        )

    while found := {
        identifier
        for identifier, function in model.functions.items()
        if identifier not in random_functions and any(map(draws, function))
    }:
        random_functions |= found
    return draws


def captured(node: ir.Node) -> list[ir.Value]:
    """The outer values that the node's bodies read, at any depth, each once."""
    if not bodies(node):
        return []
    inside = dict.fromkeys(body for inner in with_nested(node) for body in bodies(inner))
    read = (value for body in inside for inner in body for value in inner.inputs)
    return list(dict.fromkeys(v for v in read if v is not None and v.graph not in inside))


def reads(node: ir.Node) -> list[ir.Value]:
    """Every value that must exist for the node to run, each once."""
    given = (value for value in node.inputs if value is not None)
    return list(dict.fromkeys([*given, *captured(node)]))


def all_nodes(model: ir.Model) -> Iterator[ir.Node]:
    """The nodes of the graph, of the functions, and of all their bodies."""
    return (node for graph in all_graphs(model) for node in graph)


def operators_of(model: ir.Model) -> set[str]:
    """The model's operators, by the names that the catalogue of passes has for them."""
    return {BATCH_STATISTICS if _sees_batch(node) else node.op_type for node in all_nodes(model)}


def with_nested(node: ir.Node) -> Iterator[ir.Node]:
    """The node, then the nodes of its bodies at any depth, each after those that it reads."""
    pending = [node]
    while pending:
        yield (current := pending.pop())
        pending.extend(inner for body in bodies(current) for inner in reversed(body))


def _may_train(dropout: ir.Node) -> bool:
    training_mode = dropout.inputs[2] if len(dropout.inputs) > 2 else None
    if training_mode is None:
        return False
    constant = fixed_tensor(training_mode)
    return constant is None or bool(constant.numpy().any())


def _sees_batch(node: ir.Node) -> bool:
    """Whether it uses the statistics of the batch. Before opset 14, only its outputs tell."""
    return node.op_type == "BatchNormalization" and (
        bool(node.attributes.get_int("training_mode")) or any(v.name for v in node.outputs[1:])
    )


def constant_values(model: ir.Model) -> set[ir.Value]:
    """Weights, and all that standard operators compute from weights alone, in bodies too.

    Runtimes fold no control flow and know no custom operator, so neither makes a constant. Nor
    is an input's default one.
    """
    constants: set[ir.Value] = set()
    for graph in graphs_within(model.graph):
        constants.update(filter(is_weight, graph.initializers.values()))
        for node in graph:
            if all(value is None or value in constants for value in node.inputs) and _folds(node):
                constants.update(node.outputs)
    return constants


def _folds(node: ir.Node) -> bool:
    return is_standard(node) and not bodies(node) and not draws_numbers(node)


def spelled_out(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """An Einsum's terms with a letter for each axis: those of the operands, and the result's."""
    left, arrow, result = equation.replace(" ", "").partition("->")
    if not arrow:
        once = (
            letter for letter, count in Counter(left).items() if count == 1 and letter.isalpha()
        )
        result = "..." + "".join(sorted(once))
    terms = left.split(",")
    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    spare = "".join(letter for letter in string.ascii_letters if letter not in equation)

    def spelled(term: str, count: int) -> str:
        """Ellipses broadcast, so their last axes are the ones that share a letter."""
        return term.replace("...", spare[:count][::-1])

    return list(map(spelled, terms, hidden)), spelled(result, max(hidden))


def resize_sizes(graph: ir.Graph) -> list[tuple[ir.Node, ir.Value]]:
    """Each Resize that is given its sizes, in bodies too, with those sizes."""
    resizes = (node for node in graph.all_nodes() if is_operator(node, "Resize"))
    return [(node, sizes) for node in resizes for sizes in node.inputs[3:] if sizes is not None]
