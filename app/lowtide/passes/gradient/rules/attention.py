"""The fused operators of transformers."""

from lowtide.graph.onnx.rule_table import RuleTable
from lowtide.passes.gradient.step import NoRule, Rule, Step, summed_at_run_time
from lowtide.passes.terms import Term

RULES = RuleTable[Rule]()
_QUERY, _KEY, _VALUE, _MASK = range(4)
_PLAIN_SETTINGS = {"is_causal", "kv_num_heads", "q_num_heads", "scale", "softmax_precision"}
_HIDDEN_SCORE = -6e4  # Finite in half precision too, so that a row with nothing visible is no NaN.


@RULES.rule("RotaryEmbedding")
def _rotary(s: Step, index: int) -> Term:
    """The rotation by the opposite angle."""
    if index:
        raise NoRule("with respect to its angles")
    positions = [s.input(3)] if s.has(3) else []
    return s.g.op("RotaryEmbedding", s.input(1), -s.input(2), *positions, **s.settings())


@RULES.rule("Attention")
def _attention(s: Step, index: int) -> Term:
    """The probabilities are computed again, since the forward node never holds them."""
    if any(map(s.has, range(_MASK + 1, len(s.node.inputs)))):
        raise NoRule("with a cache")
    for name in sorted(s.settings().keys() - _PLAIN_SETTINGS):
        if s.attr(name) > 0:
            raise NoRule(f"with {name}")
    query, key, value = (_for_each_query_head(s, at) for at in (_QUERY, _KEY, _VALUE))
    features = s.fact(s.x.value).shape[-1] // (_heads(s, _QUERY) if _is_packed(s) else 1)
    scale = s.attr("scale", features**-0.5)
    chances = _probabilities(s, (query * scale) @ key.swapped(2, 3, 4))
    g = _by_head(s, s.g, _QUERY)
    if index == _VALUE:
        return _as_given(s, chances.swapped(2, 3, 4) @ g, index)
    by_chance = g @ value.swapped(2, 3, 4)
    by_score = chances * (by_chance - (by_chance * chances).sum([3], keep=True))
    if index == _MASK:
        mask = s.input(_MASK)
        return summed_at_run_time(by_score.sum(range(4 - s.rank(mask))), mask)
    product = by_score.swapped(2, 3, 4) @ query if index == _KEY else by_score @ key
    return _as_given(s, product * scale, index)


def _is_packed(s: Step) -> bool:
    return s.rank(s.x) == 3


def _heads(s: Step, index: int) -> int:
    count = s.attr("kv_num_heads" if index else "q_num_heads")
    return int(count if _is_packed(s) else s.fact(s.input(index).value).shape[1])


def _by_head(s: Step, term: Term, index: int) -> Term:
    """As [batch, heads, rows, features]."""
    return term.reshaped(0, 0, _heads(s, index), -1).swapped(1, 2, 4) if _is_packed(s) else term


def _for_each_query_head(s: Step, index: int) -> Term:
    own, group = _by_head(s, s.input(index), index), _heads(s, _QUERY) // _heads(s, index)
    if group == 1:
        return own
    repeated = own.unsqueezed([2]).op("Expand", [group, 1, 1])
    return repeated.reshaped(0, _heads(s, _QUERY), own.op("Shape")[2:])


def _as_given(s: Step, gradient: Term, index: int) -> Term:
    """Undoes `_for_each_query_head`."""
    if (group := _heads(s, _QUERY) // _heads(s, index)) > 1:
        gradient = gradient.reshaped(0, -1, group, gradient.op("Shape")[2:]).sum([2])
    return gradient.swapped(1, 2, 4).reshaped(0, 0, -1) if _is_packed(s) else gradient


def _probabilities(s: Step, scores: Term) -> Term:
    visible = None
    if s.attr("is_causal", 0):
        rows_axis = 1 if _is_packed(s) else 2
        rows, columns = (s.writer.counted(s.size(s.input(at), rows_axis)) for at in (_QUERY, _KEY))
        visible = (columns > rows.unsqueezed([1])).op("Not")
    if s.has(_MASK):
        if (mask := s.input(_MASK)).dtype.is_floating_point():
            scores += mask
        else:
            visible = visible.op("And", mask) if visible else mask
    if visible is None:
        return scores.op("Softmax")
    return visible.pick(visible.pick(scores, _HIDDEN_SCORE).op("Softmax"), 0)
