"""Attention, a block of queries at a time, and rotary position embeddings."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from lowtide.runtime.kernels.call import Array, Call, KernelTable, Unsupported
from lowtide.runtime.kernels.tiles import (
    BLOCK_ELEMENTS,
    WHOLE,
    Tile,
    extents,
    part,
    spare,
    staged,
    statistic,
    tiles,
    wants,
    working_type,
)

KERNELS = KernelTable()

_MASK_BYTES = 4
"""For each score: a flag from the mask, the lengths, and each side of the window."""


@KERNELS.kernel("Attention")
def _attention(call: Call) -> list[Array | None]:
    operands: Sequence[Array] = call.inputs
    query = _by_head(operands[0], call.attr("q_num_heads"))
    keys, values = (
        _with_past(call, _by_head(operands[i], call.attr("kv_num_heads")), i) for i in (1, 2)
    )
    batch, heads, rows, depth = query.shape
    length, width, dtype = keys.shape[2], values.shape[3], query.dtype
    flat = operands[0].ndim == 3
    out = call.out(0, (batch, rows, heads * width) if flat else (batch, heads, rows, width), dtype)
    shown = call.out(3, (batch, heads, rows, length), dtype) if wants(call, 3) else None
    target, sharing = _by_head(out, heads), heads // keys.shape[1]
    bytes_each = _bytes_per_score(query, values)
    # Each tile has the heads of one key head, or all heads when each has its own.
    for shared in range(keys.shape[1]) if sharing > 1 else [None]:
        shape = (batch, heads if shared is None else sharing, rows, length)
        for b, h, r, columns in tiles(call, shape, [3], BLOCK_ELEMENTS, bytes_each):
            source = (b, h if shared is None else slice(shared, shared + 1))
            first = (shared or 0) * sharing
            tile = (b, slice(first + h.start, first + h.stop), r, columns)
            asked, known = staged(call, query[tile[:3]]), staged(call, keys[source])
            scores = call.scratch(extents(tile), asked.dtype)
            call.xp.matmul(asked, known.swapaxes(2, 3), out=scores)
            scores *= call.attr("scale", 1 / math.sqrt(depth))
            weights = _weights(call, scores, tile, rows, shown)
            mixed = call.scratch((*scores.shape[:3], width), scores.dtype)
            target[tile[:3]] = call.xp.matmul(weights, staged(call, values[source]), out=mixed)
    return [out, keys, values, shown][: len(call.node.outputs)]


def _bytes_per_score(query: Array, values: Array) -> float:
    """A score has its share of its query's vectors and, if they are widened, of its key's."""
    dtype, vectors = working_type(query.dtype), query.shape[3] + values.shape[3]
    share = (vectors + 4) / max(1, values.shape[2])
    if dtype != query.dtype:
        share += vectors / max(1, query.shape[2])
    return float(dtype.itemsize * (1 + share) + _MASK_BYTES)


def _by_head(x: Array, heads: int) -> Array:
    return x if x.ndim == 4 else x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


def _with_past(call: Call, new: Array, index: int) -> Array:
    past = call.input(index + 3)
    if past is None:
        return new
    shape = (*new.shape[:2], past.shape[2] + new.shape[2], new.shape[3])
    return call.xp.concatenate([past, new], axis=2, out=call.out(index, shape, new.dtype))


def _weights(call: Call, scores: Array, tile: Tile, rows: int, shown: Array | None) -> Array:
    """Scores become weights in place. The fourth output shows them after one of the stages."""
    for stage, change in enumerate((None, _cap, _mask, _normalize)):
        if change is not None:
            change(call, scores, tile, rows)
        if shown is not None and stage == call.attr("qk_matmul_output_mode", 0):
            shown[tile] = scores
    return scores


def _cap(call: Call, scores: Array, tile: Tile, rows: int) -> None:
    if cap := call.attr("softcap"):
        scores /= cap
        call.xp.tanh(scores, out=scores)
        scores *= cap


def _mask(call: Call, scores: Array, tile: Tile, rows: int) -> None:
    xp, mask, past, lengths = call.xp, call.input(3), call.input(4), call.input(6)
    if mask is not None:
        piece = part(mask, (*tile[:3], WHOLE))
        covered = scores[..., : piece.shape[-1]]
        if piece.dtype == bool:
            _hide(call, covered, xp.logical_not, piece)
        else:
            covered += piece
        scores[..., piece.shape[-1] :] = -np.inf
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


def _normalize(call: Call, scores: Array, tile: Tile, rows: int) -> None:
    """A query that may see no key gets zeros."""
    xp, limits = call.xp, np.finfo(scores.dtype)
    largest = statistic(call, "max", scores, [3])
    scores -= xp.maximum(largest, limits.min, out=largest)
    xp.exp(scores, out=scores)
    total = statistic(call, "sum", scores, [3])
    scores /= xp.maximum(total, limits.tiny, out=total)


@KERNELS.kernel("RotaryEmbedding")
def _rotary(call: Call) -> Array:
    operands: Sequence[Array] = call.inputs
    xp, x, positions = call.xp, operands[0], call.input(3)
    out = call.out(0, x.shape, x.dtype)
    source, target = (_by_head(a, call.attr("num_heads")) for a in (x, out))
    turned = call.attr("rotary_embedding_dim") or source.shape[3]
    half = turned // 2
    if operands[1].shape[-1] != half:
        raise Unsupported
    interleaved = call.attr("interleaved")
    real = slice(0, turned, 2) if interleaved else slice(0, half)
    imaginary = slice(1, turned, 2) if interleaved else slice(half, turned)
    target[..., turned:] = source[..., turned:]
    for b, h, r, _ in tiles(call, source.shape, whole=[3]):
        cos, sin = (
            staged(
                call, part(t, (b, r, WHOLE)) if positions is None else t[part(positions, (b, r))]
            )
            for t in operands[1:3]
        )
        cos, sin = cos[:, None], sin[:, None]
        u, v = staged(call, source[b, h, r, real]), staged(call, source[b, h, r, imaginary])
        left, right = spare(call, u), spare(call, u)
        for half_of_pair, combine, of_u, of_v in (
            (real, xp.subtract, cos, sin),
            (imaginary, xp.add, sin, cos),
        ):
            combine(xp.multiply(of_u, u, out=left), xp.multiply(of_v, v, out=right), out=left)
            target[b, h, r, half_of_pair] = left
    return out
