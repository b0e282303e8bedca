"""The graph as the annealer walks it."""

from typing import NamedTuple

import numpy as np

from lowtide.solvers.compiling import Flags, Floats, Ints
from lowtide.solvers.dataflow import Dataflow, dependencies, grouped, row_numbers


class Graph(NamedTuple):
    """A dataflow without views, with its edges both ways. Row n of `x` starts at `x_start[n]`."""

    read_start: Ints
    reads: Ints
    write_start: Ints
    reader_start: Ints
    readers: Ints
    need_start: Ints
    needs: Ints
    user_start: Ints
    users: Ints
    maker: Ints
    size_bytes: Ints
    is_output: Flags
    cost: Floats
    repeatable: Flags


def graph_of(flow: Dataflow) -> Graph:
    count, (nodes, needs) = len(flow.cost), dependencies(flow)
    is_output = np.zeros(len(flow.maker), np.bool_)
    is_output[flow.outputs] = True
    reader_start, readers = grouped(flow.reads, row_numbers(flow.read_start), len(flow.maker))
    need_start, all_needs = grouped(nodes, needs, count)
    user_start, users = grouped(needs, nodes, count)
    return Graph(
        read_start=flow.read_start,
        reads=flow.reads,
        write_start=flow.write_start,
        reader_start=reader_start,
        readers=readers,
        need_start=need_start,
        needs=all_needs,
        user_start=user_start,
        users=users,
        maker=flow.maker,
        size_bytes=flow.size_bytes,
        is_output=is_output,
        cost=flow.cost,
        repeatable=flow.repeatable,
    )
