"""Random buffer lists with constraints, and oracles that look at every byte of every step."""

from dataclasses import replace
from itertools import count

import numpy as np

from lowtide.graph.buffers import Buffer, BufferList, Constraints, Gap


def constrained_list(rng, length, kinds):
    """`kinds` names what may be asked. Fixed offsets never collide, and suit an alignment of 2."""
    buffers, rows, gaps, taken = [], [], {}, set()
    for row in range(length):
        lower, size = rng.randrange(2 + length // 2), rng.randint(1, 5)
        buffers.append(buffer := Buffer(f"b{row}", lower, lower + rng.randint(1, 4), size))
        if ("gaps" in kinds or "windows" in kinds) and rng.random() < 0.5:
            steps = sorted(rng.sample(range(buffer.lower, buffer.upper + 1), 2))
            window = sorted(rng.sample(range(size + 1), 2)) if "windows" in kinds else ()
            gaps[row] = (Gap(*steps, *window),)
        alignment = rng.choice((1, 2, 3, 4)) if "alignment" in kinds else 1
        fixed = 2 * alignment * rng.randrange(3)
        cells = _cells(buffer, gaps.get(row, ()), fixed)
        if is_fixed := "fixed" in kinds and rng.random() < 0.3 and not cells & taken:
            taken |= cells
        rows.append((alignment, fixed if is_fixed else -1, -1))
    return replace(BufferList.of(buffers), constraints=Constraints(*np.array(rows).T.copy(), gaps))


def clashes(buffers, offsets):
    """The buffers that break a constraint, or take a byte that an earlier one holds."""
    asked, taken, found = buffers.constraints, set(), []
    for row, (buffer, offset) in enumerate(zip(buffers, offsets, strict=True)):
        cells = _cells(buffer, asked.gaps.get(row, ()), offset)
        is_allowed = offset % asked.alignment[row] == 0 and asked.fixed[row] in (-1, offset)
        if offset < 0 or not is_allowed or cells & taken:
            found.append(buffer.id)
        taken |= cells
    return found


def smallest_by_brute_force(buffers, alignment):
    asked = buffers.constraints
    rows = sorted(range(len(buffers)), key=lambda row: (-asked.fixed[row], -buffers.size[row]))

    def choices(row, capacity):
        return [
            sum(1 << 16 * byte + step for step, byte in _cells(buffers[row], gaps, offset))
            for gaps in [asked.gaps.get(row, ())]
            for offset in range(0, capacity - buffers[row].size + 1, alignment)
            if offset % asked.alignment[row] == 0 and asked.fixed[row] in (-1, offset)
        ]

    def fits(masks):
        return not masks or (
            all(masks)
            and any(
                fits([[mask for mask in others if not mask & first] for others in masks[1:]])
                for first in masks[0]
            )
        )

    return next(size for size in count() if fits([choices(row, size) for row in rows]))


def _cells(buffer, gaps, offset):
    def held(step):
        inside = (gap for gap in gaps if gap.lower <= step < gap.upper)
        return next((range(gap.bottom, gap.top) for gap in inside), range(buffer.size))

    steps = range(buffer.lower, buffer.upper)
    return {(step, int(offset) + byte) for step in steps for byte in held(step)}
