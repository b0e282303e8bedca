"""Give each buffer an offset in one arena.

Postcondition: no two buffers hold a byte at the same time, every offset is aligned, and fixed
offsets stay as they are.
"""

from lowtide.passes.pack.packing import may_need_constrained_search, pack
from lowtide.passes.pack.pooling import pool, pool_by_form

__all__ = ["may_need_constrained_search", "pack", "pool", "pool_by_form"]
