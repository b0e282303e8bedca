"""Verifies a rewrite without running the whole model: each loop beside the nodes that it replaces.

A rewrite keeps the names of the values that still exist whole. So a region is found by comparing
the two models: a value with a new producer, back to the values that both have.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

import onnx_ir as ir

from lowtide.contract.results import Verification
from lowtide.contract.wording import counted, listing
from lowtide.graph.onnx.constants import constant_values
from lowtide.graph.onnx.excerpts import cone, cut_down, excerpt
from lowtide.graph.onnx.facts import Fact, Facts
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.operators import with_nested
from lowtide.graph.onnx.samples import generate_sample
from lowtide.graph.onnx.shapes import infer_facts, unresolved
from lowtide.graph.onnx.structure import name_of, real_inputs
from lowtide.passes.candidate import Candidate
from lowtide.passes.chunk.rehearsal import written_again
from lowtide.passes.chunk.rewrite import LoopSummary
from lowtide.passes.chunk.sizes import Sizes
from lowtide.pipeline.context import Context
from lowtide.pipeline.onnx.capacity import is_quick_to_check
from lowtide.pipeline.onnx.subject import Subject
from lowtide.pipeline.onnx.verify import Rejected, Verifier, in_onnxruntime
from lowtide.pipeline.onnx.verifying import loader_for
from lowtide.runtime.ort.session import RunFailed

_LEAST_CUT_LENGTH = 4


@dataclass(frozen=True)
class _Pair:
    """The same region before and after, with the same interface."""

    root: str
    original: OnnxModel
    rewritten: OnnxModel


def verify_regions(context: Context, source: Subject, candidate: Candidate) -> Verification:
    """`source` is what the candidate was made from. Raises Rejected unless every region passes."""
    pairs = list(_pairs(source, candidate.model))
    distinct = {_likeness(pair): pair for pair in reversed(pairs)}
    errors, cuts = [0.0], []
    for pair in distinct.values():
        context.report(f"Verifying the loop of {pair.root}.")
        if not is_quick_to_check(pair.original, _facts(pair.original)):
            pair, lengths = _smaller(pair, candidate.outline)
            changes = listing([f"{old} to {new}" for old, new in lengths.items()])
            cuts.append(f"{pair.root} (from {changes})")
        errors.append(_error(context, pair))
    method = (
        f"The whole model was not run. It has {counted(len(pairs), 'rewritten region')}, of "
        f"{counted(len(distinct), 'kind')}. One of each kind ran beside its original nodes in "
        "onnxruntime, on 2 generated inputs."
    )
    if cuts:
        method += (
            " Where the original was too large, its longest axes were cut down and the loop was "
            f"written again for those sizes, along the same axes: {'; '.join(cuts)}."
        )
    return Verification(status="passed", max_error=max(errors), method=method)


def _pairs(source: Subject, rewritten: OnnxModel) -> Iterator[_Pair]:
    original = source.model.ir
    constants = constant_values(original)
    before = ir.convenience.create_value_mapping(original.graph)
    facts = {name_of(v): fact for v, fact in source.facts.items() if v not in constants}
    known = {name: fact for name, fact in facts.items() if fact.data is not None}
    made = [value for node in rewritten.ir.graph for value in node.outputs if value.name in before]
    shared = {
        name_of(v)
        for v in (*real_inputs(rewritten.ir), *made)
        if before[name_of(v)] not in constants
    }

    changed: dict[ir.Node, list[ir.Value]] = {}
    for value in made:
        old, new = before[name_of(value)].producer(), value.producer()
        if old and new and _names(old) != _names(new):
            changed.setdefault(old, []).append(value)
    for root, values in changed.items():
        outputs = list(map(name_of, values))
        _, old_needs = cone((before[name] for name in outputs), shared | known.keys())
        _, new_needs = cone(values, shared | known.keys())
        borders = sorted(set(map(name_of, old_needs | new_needs)) & shared - known.keys())
        if unsized := [name for name in borders if name not in facts]:
            raise Rejected(f"Its loop reads the unsized {listing(unsized)}.")
        inputs = {name: facts[name] for name in borders}
        parts = (excerpt(model, inputs, outputs, known) for model in (source.model, rewritten))
        yield _Pair(str(root.name), *parts)


def _names(node: ir.Node) -> list[str | None]:
    return [each.name for each in with_nested(node)]


def _likeness(pair: _Pair) -> object:
    """Equal for regions that differ only in their names and their large weights."""
    numbers: dict[ir.Value | None, int] = {}

    def operand(value: ir.Value | None) -> object:
        tensor = value.const_value if value else None
        return numbers.setdefault(value, len(numbers)), value and str(value.shape), content(tensor)

    def content(item: object) -> object:
        if isinstance(item, ir.TensorProtocol):
            small = item.size <= 64 and item.dtype != ir.DataType.STRING
            return item.dtype, item.shape.numpy(), item.tobytes() if small else None
        return None if isinstance(item, ir.Graph) else repr(item)

    return tuple(
        (
            node.op_identifier(),
            tuple(map(operand, (*node.inputs, *node.outputs))),
            tuple((name, content(each.value)) for name, each in node.attributes.items()),
        )
        for model in (pair.original, pair.rewritten)
        for node in model.ir.graph.all_nodes()
    )


def _smaller(pair: _Pair, outline: Sequence[LoopSummary]) -> tuple[_Pair, Mapping[int, int]]:
    """Halves the longest axis until the region is small. An axis that can't be cut is left."""
    whole = _facts(pair.original)
    axes = {length for fact in _inputs(pair.original).values() for length in fact.shape}
    taken = {length for fact in whole.values() for length in fact.shape}
    lengths: dict[int, int] = {}
    while axes := {axis for axis in axes if lengths.get(axis, axis) >= 2 * _LEAST_CUT_LENGTH}:
        axis = max(axes, key=lambda axis: lengths.get(axis, axis))
        tried = {**lengths, axis: _unlike(lengths.get(axis, axis) // 2, taken)}
        model = cut_down(pair.original, tried)
        if unresolved(model.ir, facts := _facts(model)):
            axes.remove(axis)
            continue
        lengths = tried
        if is_quick_to_check(model, facts):
            sizes = Sizes.of([facts], constant_values(model.ir), fixed=True)
            like = _nest(outline, pair.rewritten)
            if like and (again := written_again(model, sizes, like)):
                return replace(pair, original=model, rewritten=again), lengths
            break
    raise Rejected(f"Its loop at {pair.root} is too large to verify.")


def _unlike(length: int, taken: set[int]) -> int:
    """Axes that differ must still differ, or a loop along the wrong one could pass."""
    return next((each for each in range(length, 1, -1) if each not in taken), length)


def _nest(outline: Sequence[LoopSummary], region: OnnxModel) -> list[LoopSummary]:
    """The region's loop, then the loops in it. Nothing if it has several side by side."""
    names = {node.name for node in region.ir.graph}
    outer = [at for at, it in enumerate(outline) if not it.depth and f"{it.root}:loop" in names]
    if len(outer) != 1:
        return []
    return [outline[outer[0]], *takewhile(lambda inner: inner.depth, outline[outer[0] + 1 :])]


def _inputs(model: OnnxModel) -> dict[str, Fact]:
    return {
        name_of(value): Fact(value.dtype, value.shape.numpy())
        for value in real_inputs(model.ir)
        if value.dtype is not None and value.shape is not None
    }


def _facts(model: OnnxModel) -> Facts:
    return infer_facts(model.ir, _inputs(model))


def _error(context: Context, pair: _Pair) -> float:
    model, loader = pair.original, loader_for(context)
    sample = generate_sample(model, _inputs(model), loader.seed)
    try:
        verifier = Verifier.against(in_onnxruntime(loader, model), model, sample, loader.seed)
    except RunFailed as failure:
        raise Rejected(f"The nodes up to {pair.root} can't run alone: {failure}") from None
    return verifier.verify(in_onnxruntime(loader, pair.rewritten))
