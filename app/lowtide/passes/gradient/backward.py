"""The reverse sweep: from a scalar back to the values that it depends on."""

from collections.abc import Callable, Iterable, Mapping

import onnx_ir as ir

from lowtide.contract.errors import BadInput
from lowtide.contract.wording import listing
from lowtide.graph.onnx.operators import is_operator, is_standard, reads
from lowtide.passes.builder import Term, TermBuilder
from lowtide.passes.gradient.coverage import uncovered_forms
from lowtide.passes.gradient.rules import FLAT, RULES
from lowtide.passes.gradient.step import NoRule, ProvenShapes, Step

_Types = Callable[[ir.Value], ir.DataType | None]


def unit_gradient(of: Term) -> Term:
    """A 1 that is no constant, or runtimes would fold the first gradients and keep them."""
    return of.op("Pow", 0)


def gradients_of(
    graph: ir.Graph,
    seeds: Mapping[ir.Value, Term],
    sources: list[ir.Value],
    build: TermBuilder,
    shapes: ProvenShapes,
) -> dict[ir.Value, Term]:
    """The gradient of each source that a seeded value depends on, summed over its readers."""
    varying = varying_with(graph, sources, shapes.dtype)
    gradients = {value: seed for value, seed in seeds.items() if value in varying}
    for node in reversed(graph):
        step = Step(node, [gradients.pop(value, None) for value in node.outputs], build, shapes)
        if not any(step.gradients):
            continue
        build.prefix = f"{node.name}/grad/"
        try:
            shares = _shares(step, varying)
        except NoRule as form:
            raise _refusal(node, str(form)) from None
        for value, share in shares:
            gradients[value] = gradients[value] + share if value in gradients else share
    return gradients


def varying_with(graph: ir.Graph, sources: Iterable[ir.Value], dtype: _Types) -> set[ir.Value]:
    """The sources, and the values that have a derivative by one of them."""
    varying = set(sources)
    for node in graph:
        if not varying.isdisjoint(_operands(node)):
            varying.update(value for value in node.outputs if _is_continuous(value, dtype))
    return varying


def varied_by(graph: ir.Graph, result: ir.Value, dtype: _Types) -> set[ir.Value]:
    """The result, and the values that it has a derivative by."""
    reached = {result}
    for node in reversed(graph):
        if not reached.isdisjoint(node.outputs):
            reached.update(value for value in _operands(node) if _is_continuous(value, dtype))
    return reached


def _operands(node: ir.Node) -> list[ir.Value]:
    if is_operator(node, *FLAT):
        return []
    return reads(node)[:1] if is_operator(node, "CastLike") else reads(node)


def _is_continuous(value: ir.Value, dtype: _Types) -> bool:
    """Integers that encode floats count, so that they are refused and don't end a gradient."""
    known, node = dtype(value), value.producer()
    is_encoded = node is not None and is_operator(node, "BitCast", "QuantizeLinear")
    return known is None or known.is_floating_point() or is_encoded


def _shares(step: Step, varying: set[ir.Value]) -> list[tuple[ir.Value, Term]]:
    node = step.node
    if not is_standard(node) or (rule := RULES.get(node.op_type)) is None:
        raise NoRule
    has_gradient = [gradient is not None for gradient in step.gradients]
    if forms := list(uncovered_forms(node, step.build.opset, has_gradient)):
        raise NoRule(listing(forms))
    return [
        (value, share)
        for index, value in enumerate(node.inputs)
        if value is not None and value in varying and (share := rule(step, index))
    ]


def _refusal(node: ir.Node, form: str) -> BadInput:
    operator = f"{node.domain}.{node.op_type}".lstrip(".")
    return BadInput(
        f"There is no gradient rule for {f'{operator} {form}'.strip()}, which node {node.name} "
        "needs. Compute that with other operators, or take gradients only for weights that come "
        "after it."
    )
