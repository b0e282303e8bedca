"""Attention and its position embedding. `decompositions` makes more such nodes splittable."""

from lowtide.graph.rule_table import RuleTable
from lowtide.passes.chunk.rules.op import Link, Op, Rule, Split, is_cut, require

RULES = RuleTable[Rule]()

MASK, PAST_KEY = 3, 4
SCORE_SETTINGS = ("scale", "softcap", "softmax_precision")
_LAYOUT_SETTINGS = ("q_num_heads", "kv_num_heads", "qk_matmul_output_mode")
_POSITIONLESS = {"is_causal": 0, "left_window_size": -1, "right_window_size": -1}


def is_positionless(op: Op, but: str = "") -> bool:
    """Whether no attribute makes a query row's result depend on that row's number."""
    names = set(op.node.attributes).difference(SCORE_SETTINGS, _LAYOUT_SETTINGS, [but])
    return all(op.attr(name) == _POSITIONLESS.get(name) for name in names)


@RULES.rule("Attention")
def _attention(op: Op, axis: int) -> Split:
    """The mask is broadcast to [batch, heads, query rows, keys], whatever the query's rank."""
    if axis == 0:
        links = {position: Link(0) for position in op.positions if position != MASK}
        require(all(op.same(op.shape(position)[0], op.out[0]) for position in links))
        return Split(links | _mask_link(op, axis, 0))
    require(not any(map(op.gives, (1, 2, 3))) and not op.has(PAST_KEY))
    if axis == len(op.out) - 2:
        require(is_positionless(op))
        return Split({0: Link(axis)} | _mask_link(op, axis, 2))
    require(axis == 1 and "q_num_heads" not in op.node.attributes)
    share = op.ratio(op.shape(1)[1], op.out[1])
    keys = {} if op.shape(1)[1].is_one else dict.fromkeys((1, 2), Link(1, share))
    return Split({0: Link(1)} | keys | _mask_link(op, axis, 1))


def _mask_link(op: Op, axis: int, of_scores: int) -> dict[int, Link]:
    own = of_scores - 4 + len(op.shape(MASK)) if op.has(MASK) else -1
    return {MASK: Link(own)} if own >= 0 and is_cut(op, op.shape(MASK)[own], op.out[axis]) else {}


@RULES.rule("RotaryEmbedding")
def _rotary_embedding(op: Op, axis: int) -> Split:
    """Angles are looked up by [batch, token] positions, or come as [batch, token, angle]."""
    tokens = len(op.out) - 2
    if axis not in (0, tokens):
        require(axis == 1 and not op.attr("num_heads", 0))
        return Split({0: Link(1)})
    own, angles = min(axis, 1), (3,) if op.has(3) else (1, 2)
    require(all(op.same(op.shape(position)[own], op.out[axis]) for position in angles))
    return Split({0: Link(axis)} | dict.fromkeys(angles, Link(own)))
