import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lowtide.graph.liveness import Instruction, interval_ends, live_outs, walk_back
from lowtide.graph.onnx.liveness import FlowGraph
from tests.graph.textual import parse

VALUES = "abcde"


@st.composite
def programs(draw):
    count = draw(st.integers(1, 6))
    some = st.lists(st.sampled_from(VALUES), max_size=2).map(tuple)
    instructions = st.lists(st.builds(Instruction, some, some), max_size=3)
    successors = st.lists(st.integers(0, count - 1), max_size=2)
    return [draw(instructions) for _ in range(count)], [draw(successors) for _ in range(count)]


def read_before_written(blocks, successors, value, start):
    """Liveness by its definition: search every path from a (block, position)."""
    seen, pending = set(), [start]
    while pending:
        if (point := pending.pop()) in seen:
            continue
        seen.add(point)
        index, position = point
        block = blocks[index]
        if position == len(block):
            pending += [(successor, 0) for successor in successors[index]]
        elif value in block[position].uses:
            return True
        elif value not in block[position].defs:
            pending.append((index, position + 1))
    return False


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=200)
@given(programs())
def test_a_value_is_live_exactly_where_a_path_leads_to_a_read(program):
    ends, start = {}, 0
    for index, (block, live_out) in enumerate(zip(program[0], live_outs(*program), strict=True)):
        sets = [live_out]
        for born, dying in walk_back(block, live_out):
            sets.insert(0, sets[0] - born | dying)
        for position, found in enumerate(sets):
            assert found == {
                v for v in VALUES if read_before_written(*program, v, (index, position))
            }
            if position < len(block):
                ends |= dict.fromkeys(found, start + position)
        start += len(block)
    assert interval_ends(*program) == ends


def live_after_nodes(model):
    flow = FlowGraph(model.ir.graph, {}, ())
    after = {}
    for block, live in zip(flow.blocks, live_outs(flow.blocks, flow.successors), strict=True):
        for step, (born, dying) in zip(reversed(block), walk_back(block, live), strict=True):
            if step.kind == "run":
                after[step.node.outputs[0].name] = {value.name for value in live}
            live = live - born | dying
    return after


def test_a_value_that_one_branch_captures_is_dead_in_the_other(tmp_path):
    text = """g (float[2] x, bool c) => (float[2] y) {
        a = Neg(x)
        b = Abs(x)
        y = If(c) <
            then_branch = t () => (float[2] t2) { t1 = Exp(a) t2 = Exp(t1) },
            else_branch = e () => (float[2] e2) { e1 = Exp(x) e2 = Add(e1, b) }>
    }"""
    after = live_after_nodes(parse(tmp_path, text))
    assert after["b"] == {"a", "b", "c", "x"}
    assert after["t1"] == {"t1"}
    assert after["e1"] == {"e1", "b"}


def test_a_value_that_a_loop_captures_outlives_its_last_read_in_the_body(tmp_path):
    text = """g (float[3, 2] x, float[2] s) => (float[2] y) {
        k = Neg(s)
        total, rows = Scan(s, x) <num_scan_inputs = 1, body =
            b (float[2] sum, float[2] row) => (float[2] next, float[2] out) {
                scaled = Mul(row, k)
                next = Add(sum, scaled)
                out = Abs(next)
            }>
        y = Neg(total)
    }"""
    after = live_after_nodes(parse(tmp_path, text))
    assert after["scaled"] == {"k", "x", "rows", "sum", "scaled"}
    assert after["out"] == {"k", "x", "rows", "next", "out"}
    assert after["y"] == set()
