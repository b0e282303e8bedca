"""Attention, a block of queries at a time, and rotary position embeddings.

Arrays are (batch, heads, rows, features).
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from lowtide.runtime.kernels.call import KERNELS, Array, Call, Unsupported, working_type
from lowtide.runtime.kernels.indexing import require_within
from lowtide.runtime.kernels.layout import concatenated
from lowtide.runtime.kernels.tiles import BLOCK_ELEMENTS, WHOLE, Tile, extents, part, tiles

_MASK_BYTES = 4
"""For each score: a flag from the mask, the lengths, and each side of the window."""
_MASK, _PAST_KEYS, _PAST_VALUES, _LENGTHS = 3, 4, 5, 6
"""The positions of the optional inputs."""


@KERNELS.rule("Attention")
def _attention(call: Call) -> list[Array | None]:
    query = by_head(call.operand(0), call.attr("q_num_heads"))
    keys, values = _with_past(call, 1, _PAST_KEYS), _with_past(call, 2, _PAST_VALUES)
    batch, heads, rows, depth = query.shape
    width, dtype = values.shape[3], query.dtype
    is_flat = call.operand(0).ndim == 3
    shape = (batch, rows, heads * width) if is_flat else (batch, heads, rows, width)
    out = call.out(0, shape, dtype)
    shown = call.out(3, (batch, heads, rows, keys.shape[2]), dtype) if call.wants(3) else None
    target = by_head(out, heads)
    for tile, key_tile in _score_tiles(call, query, values):
        asked, known = call.staged(query[tile[:3]]), call.staged(keys[key_tile])
        scores = call.scratch(extents(tile), asked.dtype)
        call.xp.matmul(asked, known.swapaxes(2, 3), out=scores)
        scores *= call.attr("scale", 1 / math.sqrt(depth))
        weights = _weights(call, scores, tile, rows, shown)
        mixed = call.scratch((*scores.shape[:3], width), scores.dtype)
        target[tile[:3]] = call.xp.matmul(weights, call.staged(values[key_tile]), out=mixed)
    return [out, keys, values, shown][: len(call.node.outputs)]


def _score_tiles(call: Call, query: Array, values: Array) -> Iterator[tuple[Tile, Tile]]:
    """Each with the batches and heads of its keys. Where heads share keys, it has only one's."""
    batch, heads, rows, _ = query.shape
    key_heads, length = values.shape[1:3]
    group, bytes_each = heads // key_heads, _bytes_per_score(query, values)
    if group <= 1:
        for tile in tiles(call, (batch, heads, rows, length), [3], BLOCK_ELEMENTS, bytes_each):
            yield tile, tile[:2]
        return
    shape = (batch, group, rows, length)
    for key_head in range(key_heads):
        first = key_head * group
        for batches, members, *rest in tiles(call, shape, [3], BLOCK_ELEMENTS, bytes_each):
            tile = (batches, slice(first + members.start, first + members.stop), *rest)
            yield tile, (batches, slice(key_head, key_head + 1))


def _bytes_per_score(query: Array, values: Array) -> float:
    """A score has its share of its query's vectors and, if they are widened, of its key's."""
    dtype, vectors = working_type(query.dtype), query.shape[3] + values.shape[3]
    share = (vectors + 4) / max(1, values.shape[2])
    if dtype != query.dtype:
        share += vectors / max(1, query.shape[2])
    return float(dtype.itemsize * (1 + share) + _MASK_BYTES)


def by_head(x: Array, heads: int) -> Array:
    """A view of an array that may be (batch, rows, heads * features)."""
    return x if x.ndim == 4 else x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


def _with_past(call: Call, index: int, past_index: int) -> Array:
    """Keys or values, after those of the cache. Their input and their output have one index."""
    new = by_head(call.operand(index), call.attr("kv_num_heads"))
    past = call.optional(past_index)
    return new if past is None else concatenated(call, [past, new], 2, index)


def _weights(call: Call, scores: Array, tile: Tile, rows: int, shown: Array | None) -> Array:
    """Scores become weights in place. The fourth output shows them after one of the stages."""

    def show(stage: int) -> None:
        if shown is not None and stage == call.attr("qk_matmul_output_mode", 0):
            shown[tile] = scores

    show(0)
    _cap(call, scores)
    show(1)
    _mask(call, scores, tile)
    _hide_by_position(call, scores, tile, rows)
    show(2)
    _normalize(call, scores)
    show(3)
    return scores


def _cap(call: Call, scores: Array) -> None:
    if cap := call.attr("softcap"):
        scores /= cap
        call.xp.tanh(scores, out=scores)
        scores *= cap


def _mask(call: Call, scores: Array, tile: Tile) -> None:
    """Keys past the end of the mask are hidden."""
    if (mask := call.optional(_MASK)) is None:
        return
    piece = part(mask, (*tile[:3], WHOLE))
    covered = scores[..., : piece.shape[-1]]
    if piece.dtype == bool:
        _hide(call, covered, call.xp.logical_not, piece)
    else:
        covered += piece
    scores[..., piece.shape[-1] :] = -np.inf


def _hide_by_position(call: Call, scores: Array, tile: Tile, rows: int) -> None:
    """The keys that are padding, or outside a query's window."""
    xp, past, lengths = call.xp, call.optional(_PAST_KEYS), call.optional(_LENGTHS)
    keys = xp.arange(scores.shape[3])
    offset = 0 if past is None else past.shape[2]
    if lengths is not None:
        valid = lengths[tile[0]].reshape(-1, 1, 1, 1)
        _hide(call, scores, xp.greater_equal, keys, valid)
        offset = valid - rows if past is None else offset
    positions = xp.arange(tile[2].start, tile[2].stop)[:, None] + offset
    behind = call.attr("left_window_size", -1)
    ahead = 0 if call.attr("is_causal") else call.attr("right_window_size", -1)
    if behind >= 0:
        _hide(call, scores, xp.less, keys, positions - behind)
    if ahead >= 0:
        _hide(call, scores, xp.greater, keys, positions + ahead)


def _hide(call: Call, scores: Array, test: Callable[..., Array], *operands: Array) -> None:
    hidden = call.scratch(np.broadcast_shapes(*(x.shape for x in operands)), np.bool_)
    call.xp.copyto(scores, -np.inf, where=test(*operands, out=hidden))


def _normalize(call: Call, scores: Array) -> None:
    """A query that may see no key gets zeros."""
    xp, limits = call.xp, np.finfo(scores.dtype)
    largest = call.statistic("max", scores, [3])
    scores -= xp.maximum(largest, limits.min, out=largest)
    xp.exp(scores, out=scores)
    total = call.statistic("sum", scores, [3])
    scores /= xp.maximum(total, limits.tiny, out=total)


@KERNELS.rule("RotaryEmbedding")
def _rotary(call: Call) -> Array:
    xp, x, heads = call.xp, call.operand(0), call.attr("num_heads")
    out = call.out(0, x.shape, x.dtype)
    source, target = by_head(x, heads), by_head(out, heads)
    turned = call.attr("rotary_embedding_dim") or source.shape[3]
    if call.operand(1).shape[-1] != turned // 2:
        raise Unsupported
    if (positions := call.optional(3)) is not None:
        require_within(positions, min(len(call.operand(1)), len(call.operand(2))), axis=0)
    real, imaginary = _halves(call, turned)
    target[..., turned:] = source[..., turned:]
    for tile in tiles(call, source.shape, whole=[3]):
        cos, sin = _angles(call, call.operand(1), tile), _angles(call, call.operand(2), tile)
        given, result = source[tile], target[tile]
        u, v = call.staged(given[..., real]), call.staged(given[..., imaginary])
        left, right = call.spare(u), call.spare(u)
        xp.subtract(xp.multiply(cos, u, out=left), xp.multiply(sin, v, out=right), out=left)
        result[..., real] = left
        xp.add(xp.multiply(sin, u, out=left), xp.multiply(cos, v, out=right), out=left)
        result[..., imaginary] = left
    return out


def _halves(call: Call, turned: int) -> tuple[slice, slice]:
    if call.attr("interleaved"):
        return slice(0, turned, 2), slice(1, turned, 2)
    return slice(0, turned // 2), slice(turned // 2, turned)


def _angles(call: Call, table: Array, tile: Tile) -> Array:
    """The cosines or sines of a tile's rows, which all heads share."""
    batches, _, rows, _ = tile
    if (positions := call.optional(3)) is None:
        return call.staged(part(table, (batches, rows, WHOLE)))[:, None]
    return call.staged(table[part(positions, (batches, rows))])[:, None]
