"""The reverse sweep: from a scalar back to the values that it depends on."""

from collections.abc import Iterable, Mapping

import onnx_ir as ir

from lowtide.contract.errors import BadInput
from lowtide.graph.onnx.facts import Facts
from lowtide.graph.onnx.operators import is_operator, is_standard, reads
from lowtide.passes.gradient.extents import Extents
from lowtide.passes.gradient.rules import FLAT, RULES
from lowtide.passes.gradient.step import NoRule, Step
from lowtide.passes.terms import Term, Writer


def unit_gradient(of: Term) -> Term:
    """A 1 that is no constant, or runtimes would fold the first gradients and keep them."""
    return of.op("Pow", 0)


def gradients_of(
    graph: ir.Graph,
    seeds: Mapping[ir.Value, Term],
    sources: list[ir.Value],
    writer: Writer,
    extents: Extents,
) -> dict[ir.Value, Term]:
    """For each source that a seeded value varies with. The shares of its readers are summed."""
    varying = varying_with(graph, sources, extents.given)
    gradients = {value: seed for value, seed in seeds.items() if value in varying}
    for node in reversed(graph):
        step = Step(node, [gradients.pop(value, None) for value in node.outputs], writer, extents)
        if not any(step.gradients):
            continue
        writer.stem = f"{node.name}/grad"
        try:
            shares = _shares(step, varying)
        except NoRule as form:
            raise _refusal(node, str(form)) from None
        for value, share in shares:
            gradients[value] = gradients[value] + share if value in gradients else share
    return gradients


def varying_with(graph: ir.Graph, sources: Iterable[ir.Value], facts: Facts) -> set[ir.Value]:
    """Quantized numbers count, so that they are refused and don't silently end a gradient."""
    varying = set(sources)
    for node in graph:
        if not varying.isdisjoint(reads(node)) and not is_operator(node, *FLAT):
            varying.update(
                value
                for value in node.outputs
                if value not in facts
                or facts[value].dtype.is_floating_point()
                or node.op_type == "QuantizeLinear"
            )
    return varying


def _shares(step: Step, varying: set[ir.Value]) -> list[tuple[ir.Value, Term]]:
    node = step.node
    if not is_standard(node) or (rule := RULES.get(node.op_type)) is None:
        raise NoRule
    if any(step.gradients[1:]) and node.op_type != "Split":
        raise NoRule("through its optional outputs")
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
