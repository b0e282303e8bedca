"""The fused operators of transformers. Attention's tensors are [batch, heads, rows, features]."""

import math
from functools import reduce

import onnx_ir as ir

from lowtide.graph.onnx.operators import FAR
from lowtide.graph.rule_table import RuleTable
from lowtide.passes.builder import Ints, Term
from lowtide.passes.gradient.rules.indexing import added_at
from lowtide.passes.gradient.step import (
    NoRule,
    Rule,
    Step,
    summed_at_any_rank,
    summed_at_run_time,
    total,
)

RULES = RuleTable[Rule]()
_QUERY, _KEY, _VALUE, _MASK, _PAST_KEY, _PAST_VALUE, _LENGTHS = range(7)
_PAST = {_KEY: _PAST_KEY, _VALUE: _PAST_VALUE}
_SCORES_OUTPUT = 3
_SHORT_MASK_OPSET = 24
_RAW, _CAPPED, _BIASED, _NORMALIZED = range(4)
"""The stages of the scores, as `qk_matmul_output_mode` numbers them."""
_SATURATING = 10
"""Added to a number that is this many times 1 / epsilon, a score's small changes are lost."""


@RULES.rule("RotaryEmbedding")
def _rotary(s: Step, index: int) -> Term:
    """The input's gradient is the rotation by the opposite angle."""
    if index == 0:
        return s.g.op("RotaryEmbedding", s.input(1), -s.input(2), *s.inputs(3), **s.settings())
    table = s.input(index)
    (x1, x2), (g1, g2) = (_pairs(s, each, s.size(table, -1)) for each in (s.x, s.g))
    by_position = (g1 * x1 + g2 * x2 if index == 1 else g2 * x1 - g1 * x2).sum([2])
    if not s.has(3):
        return summed_at_run_time(by_position, table.op("Shape"))
    places = s.input(3).unsqueezed([2]).op("Expand", by_position.op("Shape"))
    return added_at(
        by_position.op("Flatten", axis=2), places.op("Flatten", axis=2), 0, s.shape(table)
    )


def _pairs(s: Step, term: Term, count: Ints) -> tuple[Term, Term]:
    """The two coordinates of each pair that is rotated, as [batch, rows, heads, pairs]."""
    heads = term.reshaped(0, 0, s.attr("num_heads"), -1) if _is_packed(s) else term.swapped(1, 2, 4)
    if s.attr("interleaved", 0):
        even, odd = (heads.op("Slice", [first], count * 2, [3], [2]) for first in (0, 1))
        return even, odd
    return heads.sliced([0], count, [3]), heads.sliced(count, count * 2, [3])


@RULES.rule("Attention")
def _attention(s: Step, index: int) -> Term:
    """The probabilities are computed again, since the forward node never holds them."""
    _check_runtimes_agree(s)
    query, scale, g = _by_head(s, s.x, _QUERY), _scale(s), _by_head(s, s.g, _QUERY)
    keys, values = (_for_each_query_head(s, _with_past(s, at)) for at in (_KEY, _VALUE))
    scores = (query * scale) @ keys.swapped(2, 3, 4)
    squashed = (scores / cap).op("Tanh") if (cap := s.attr("softcap", 0)) else None
    chances, is_saturated = _probabilities(s, squashed * cap if squashed else scores)
    if index in (_VALUE, _PAST_VALUE):
        return _of_cache(s, chances.swapped(2, 3, 4) @ g, _VALUE, index)
    by_chance = _with_shown(s, g @ values.swapped(2, 3, 4), _NORMALIZED)
    by_biased = chances * (by_chance - (by_chance * chances).sum([3], keep=True))
    if is_saturated:
        by_biased = is_saturated.pick(0, by_biased)
    by_biased = _with_shown(s, by_biased, _BIASED)
    if index == _MASK:
        mask = s.input(_MASK)
        if s.build.opset >= _SHORT_MASK_OPSET:
            by_biased = by_biased.sliced([0], s.size(mask, -1), [3])
        return summed_at_any_rank(by_biased, mask).cast(mask.dtype)
    by_capped = _with_shown(s, by_biased, _CAPPED)
    by_raw = _with_shown(s, by_capped * (1 - squashed * squashed) if squashed else by_capped, _RAW)
    if index == _QUERY:
        return _as_given(s, by_raw @ keys * scale)
    return _of_cache(s, by_raw.swapped(2, 3, 4) @ query * scale, _KEY, index)


def _check_runtimes_agree(s: Step) -> None:
    """onnxruntime's kernel ignores a negative cap, and shows a lone query all the new keys.

    It also infers wrong shapes from a packed width, and for the optional outputs from a length,
    that it doesn't know.
    """
    if _is_packed(s) and any(isinstance(s.size(s.input(at), 2), Term) for at in _PAST):
        raise NoRule("with packed keys or values whose width may vary")
    if any(s.gradients[1:]) and (_is_packed(s) or s.has(_PAST_KEY)):
        given = (at for at in (*_PAST, *_PAST.values()) if s.has(at))
        if any(isinstance(_rows(s, at), Term) for at in given):
            raise NoRule("through its optional outputs, with a cache whose length may vary")
    if s.attr("softcap", 0) < 0:
        raise NoRule("with a negative softcap")
    if s.attr("is_causal") and s.has(_PAST_KEY):
        rows = _rows(s, _QUERY)
        are_several = not isinstance(rows, Term) and rows[0] > 1
        if not are_several and not s.shapes.are_equal(s.x.value, -2, s.input(_KEY).value, -2):
            raise NoRule("with is_causal, a past, and queries that may be fewer than the new keys")


def _with_shown(s: Step, gradient: Term, stage: int) -> Term:
    """The fourth output shows the scores after one stage, and its gradient joins there."""
    shown = s.gradient(_SCORES_OUTPUT)
    return gradient + shown if shown and s.attr("qk_matmul_output_mode", 0) == stage else gradient


def _is_packed(s: Step) -> bool:
    return s.rank(s.x) == 3


def _heads(s: Step, index: int) -> Ints:
    if _is_packed(s):
        return s.build.joined(s.attr("kv_num_heads" if index else "q_num_heads"))
    return s.size(s.input(index), 1)


def _rows(s: Step, index: int) -> Ints:
    return s.size(s.input(index), -2)


def _keys(s: Step) -> Ints:
    return _rows(s, _KEY) + _rows(s, _PAST_KEY) if s.has(_PAST_KEY) else _rows(s, _KEY)


def _scale(s: Step) -> Term | float:
    if (scale := s.attr("scale")) is not None:
        return float(scale)
    features = s.build.ints("Div", s.size(s.x, -1), _heads(s, _QUERY) if _is_packed(s) else 1)
    if isinstance(features, Term):
        return features.cast(ir.DataType.FLOAT).op("Pow", -0.5).cast(s.x.dtype)
    return math.pow(features[0], -0.5)


def _by_head(s: Step, term: Term, index: int) -> Term:
    return term.reshaped(0, 0, _heads(s, index), -1).swapped(1, 2, 4) if _is_packed(s) else term


def _as_given(s: Step, gradient: Term) -> Term:
    """Undoes `_by_head`."""
    return gradient.swapped(1, 2, 4).reshaped(0, 0, -1) if _is_packed(s) else gradient


def _with_past(s: Step, index: int) -> Term:
    new = _by_head(s, s.input(index), index)
    return s.input(_PAST[index]).op("Concat", new, axis=2) if s.has(_PAST[index]) else new


def _group(s: Step) -> Ints | None:
    """How many heads of the query share one head of the keys, or None if none share."""
    group = s.build.ints("Div", _heads(s, _QUERY), _heads(s, _KEY))
    return group if isinstance(group, Term) or group[0] > 1 else None


def _for_each_query_head(s: Step, cache: Term) -> Term:
    if (group := _group(s)) is None:
        return cache
    repeated = cache.unsqueezed([2]).op("Expand", s.build.joined(group, 1, 1))
    return repeated.reshaped(0, _heads(s, _QUERY), cache.op("Shape")[2:])


def _of_cache(s: Step, gradient: Term, new: int, index: int) -> Term:
    """The past or the new part of the keys or values, whose output has the new part's index."""
    if (group := _group(s)) is not None:
        summed = gradient.reshaped(0, _heads(s, new), group, -1).sum([2])
        gradient = summed.reshaped(0, 0, _keys(s), -1)
    whole = total(gradient, s.gradient(new))
    assert whole is not None
    if not s.has(_PAST[new]):
        return _as_given(s, whole)
    past = _rows(s, _PAST[new])
    if index == new:
        return _as_given(s, whole.sliced(past, [FAR], [2]))
    return whole.sliced([0], past, [2])


def _probabilities(s: Step, scores: Term) -> tuple[Term, Term | None]:
    """With the rows in which a float mask is so low throughout that scores are rounded away.

    A query that may see no key gets zeros. Runtimes differ in whether the lowest finite number
    hides a key, so the forward node's output tells what became of such a row.
    """
    if (bias := _bias(s)) is None:
        return scores.op("Softmax"), None
    highest, is_saturated = bias.op("ReduceMax", [-1]), None
    is_hidden = highest.op("Equal", -math.inf)
    chances = (scores + is_hidden.pick(0, bias)).op("Softmax")
    if s.has(_MASK) and s.input(_MASK).dtype.is_floating_point():
        limit = max(-_SATURATING / float(highest.widened().dtype.eps), float(highest.dtype.min))
        is_saturated = (highest > limit).op("Not")
        is_zero = _by_head(s, s.y, _QUERY).op("ReduceL1", [3]).op("Equal", 0)
        is_hidden = is_saturated.op("And", is_zero)
    return is_hidden.pick(0, chances), is_saturated


def _bias(s: Step) -> Term | None:
    """What is added to the scores: the mask, and minus infinity for each key that is hidden."""
    mask = _mask(s) if s.has(_MASK) else None
    if not (hidden := _hidden_by_position(s, s.build.counted(_keys(s)))):
        return mask
    either = reduce(lambda a, b: a.op("Or", b), hidden)
    return either.pick(-math.inf, mask or s.build.term(0, s.x.dtype))


def _mask(s: Step) -> Term:
    """Keys past the end of the mask are hidden. Before opset 24, a mask only broadcasts."""
    given, nothing = s.input(_MASK), s.build.term(0, s.x.dtype)
    mask = given.pick(nothing, -math.inf) if given.dtype == ir.DataType.BOOL else given
    mask, missing = mask.cast(s.x.dtype), _keys(s) - s.size(given, -1)
    if s.build.opset >= _SHORT_MASK_OPSET and (isinstance(missing, Term) or missing.any()):
        return mask.op("Pad", s.build.joined(0, missing), -math.inf, [-1])
    return mask


def _hidden_by_position(s: Step, keys: Term) -> list[Term]:
    """The keys that are padding, and those on each side of a query's window."""
    hidden, queries = [], s.build.counted(_rows(s, _QUERY)).unsqueezed([1])
    if s.has(_LENGTHS):
        hidden.append((keys < (lengths := s.input(_LENGTHS).unsqueezed([1, 2, 3]))).op("Not"))
    if s.has(_PAST_KEY):
        queries += _rows(s, _PAST_KEY)
    elif s.has(_LENGTHS):
        queries += lengths - _rows(s, _QUERY)
    if (behind := s.attr("left_window_size", -1)) >= 0:
        hidden.append(queries - keys > behind)
    if (ahead := 0 if s.attr("is_causal") else s.attr("right_window_size", -1)) >= 0:
        hidden.append(keys - queries > ahead)
    return hidden
