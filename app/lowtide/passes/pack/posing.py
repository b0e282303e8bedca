"""A buffer list as the arrays that packers take."""

import numpy as np

from lowtide.contract.errors import BadInput
from lowtide.graph.buffers import MAX_TOTAL_BYTES, NO_OFFSET, BufferList, pieces_of
from lowtide.solvers.compiling import Ints
from lowtide.solvers.packing.constrained.layout import Layout
from lowtide.solvers.packing.problem import Problem


def placed_rows(buffers: BufferList) -> Ints:
    """The rows that need room. Sorting on every column makes their own order of no account."""
    rows = np.lexsort((buffers.size, buffers.upper, buffers.lower))
    return rows[buffers.occupying[rows]]


def problem_of(buffers: BufferList, rows: Ints, unit: int) -> Problem:
    padded = -(-buffers.size[rows] // unit) * unit
    return Problem.in_sections(buffers.lower[rows], buffers.upper[rows], padded)


def layout_of(buffers: BufferList, rows: Ints, alignments: Ints) -> Layout:
    pieces, position = pieces_of(buffers), np.zeros(len(buffers), dtype=np.int64)
    position[rows] = np.arange(len(rows))
    order = np.argsort(position[pieces.row], kind="stable")
    row, lower, upper, bottom, top = (column[order] for column in pieces)
    sections = Problem.in_sections(lower, upper, top)
    first_piece = np.searchsorted(position[row], np.arange(len(rows) + 1))
    return Layout(
        size=buffers.size[rows],
        alignment=alignments[rows],
        fixed=fixed_offsets(buffers)[rows],
        first_piece=first_piece,
        lower=sections.lower,
        upper=sections.upper,
        bottom=bottom,
        top=top,
    )


def fixed_offsets(buffers: BufferList) -> Ints:
    return buffers.constraints.fixed if buffers.constraints else np.full(len(buffers), NO_OFFSET)


def alignments_of(buffers: BufferList, alignment: int) -> Ints:
    if not buffers.constraints:
        return np.full(len(buffers), alignment)
    alignments = np.lcm(buffers.constraints.alignment, alignment)
    if alignments.sum(dtype=np.float64) > MAX_TOTAL_BYTES:
        raise BadInput(
            "Offsets that suit both the alignment column and the alignment option could pass "
            "64 PiB. Make one a multiple of the other."
        )
    return alignments
