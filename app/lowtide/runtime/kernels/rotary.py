"""Rotary position embeddings: pairs of features are turned as complex numbers."""

from lowtide.runtime.kernels.attention import by_head
from lowtide.runtime.kernels.call import Array, Call, KernelTable, Unsupported
from lowtide.runtime.kernels.tiles import WHOLE, Tile, part, tiles
from lowtide.runtime.kernels.working import spare, staged

KERNELS = KernelTable()


@KERNELS.rule("RotaryEmbedding")
def _rotary(call: Call) -> Array:
    xp, x, heads = call.xp, call.operand(0), call.attr("num_heads")
    out = call.out(0, x.shape, x.dtype)
    source, target = by_head(x, heads), by_head(out, heads)
    turned = call.attr("rotary_embedding_dim") or source.shape[3]
    if call.operand(1).shape[-1] != turned // 2:
        raise Unsupported
    real, imaginary = _halves(call, turned)
    target[..., turned:] = source[..., turned:]
    for tile in tiles(call, source.shape, whole=[3]):
        cos, sin = _angles(call, call.operand(1), tile), _angles(call, call.operand(2), tile)
        given, result = source[tile], target[tile]
        u, v = staged(call, given[..., real]), staged(call, given[..., imaginary])
        left, right = spare(call, u), spare(call, u)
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
        return staged(call, part(table, (batches, rows, WHOLE)))[:, None]
    return staged(call, table[part(positions, (batches, rows))])[:, None]
