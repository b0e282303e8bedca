import pytest

from lowtide.graph.costs import Value
from lowtide.graph.onnx.costs import flops, scratch_bytes
from lowtide.graph.onnx.lower import lower
from tests.graph.textual import env_of, parse


def lowered(folder, text):
    model = parse(folder, text)
    return lower(model, env_of(model))


def inside_bytes(graph, op):
    (node,) = (node for node in graph.nodes if node.op == op)
    assert all(node.outputs[-1] not in other.inputs for other in graph.nodes)
    return graph.values[node.outputs[-1]].size_bytes


def test_constants_are_given_and_views_share(tmp_path):
    text = """g (float[2, 2] x) => (float[1, 4] y) <float[2, 2] w = {1, 2, 3, 4}> {
        t = Transpose(w)
        h = MatMul(x, t)
        v = Flatten<axis=0>(h)
        y = Relu(v)
    }"""
    graph = lowered(tmp_path, text)
    assert (graph.inputs, graph.outputs) == (("x", "t"), ("y",))
    assert [node.op for node in graph.nodes] == ["MatMul", "Flatten", "Relu"]
    assert (graph.values["h"], graph.values["v"]) == (Value(16), Value(alias_of="h"))
    assert graph.nodes[0].cost > graph.nodes[2].cost > graph.nodes[1].cost == 0


def test_an_output_shares_with_no_input_and_no_other_output(tmp_path):
    text = """g (float[4] x) => (float[4] a, float[4] b, float[4] c) {
        h = Neg(x)
        a = Identity(h)
        b = Identity(h)
        c = Identity(x)
    }"""
    values = lowered(tmp_path, text).values
    assert [values[name] for name in "abc"] == [Value(alias_of="h"), Value(16), Value(16)]


def test_unknown_sizes_are_empty_and_omitted_outputs_absent(tmp_path):
    text = """g (float[4] x) => (float[4] y) { h, "", k = local.Mystery(x) y = Add(h, k) }"""
    graph = lowered(tmp_path, text)
    assert graph.nodes[0].outputs == ("h", "k")
    assert graph.values["h"] == Value(0)


def test_random_nodes_run_once_and_in_order(tmp_path):
    text = """g (float[4] x, bool c) => (float[4] y) {
        a = RandomNormal<shape=[4]>()
        b = If(c) <
            then_branch = t () => (float[4] u) { u = RandomUniformLike(x) },
            else_branch = e () => (float[4] v) { v = Neg(x) }>
        d = local.Outer(x)
        y = Sum(a, b, d)
    }
    <domain: "local", opset_import: ["local": 1]> Outer (p) => (q) { q = local.Inner(p) }
    <domain: "local", opset_import: ["": 21]> Inner (p) => (q) { q = RandomUniformLike(p) }"""
    nodes = lowered(tmp_path, text).nodes
    assert [node.recompute for node in nodes] == [False, False, False, True]
    assert [node.after for node in nodes] == [(), (nodes[0].name,), (nodes[1].name,), ()]


def test_branches_share_their_space_and_read_what_they_capture(tmp_path):
    text = """g (float[100] x, bool c) => (float[1] y) {
        a = Neg(x)
        y = If(c) <
            then_branch = t () => (float[1] t3) { t1 = Exp(a) t2 = Exp(t1) t3 = ReduceSum(t2) },
            else_branch = e () => (float[1] s) { e1 = Exp(x) e2 = Identity(e1) s = ReduceSum(e2) }>
    }"""
    graph = lowered(tmp_path, text)
    assert set(graph.nodes[1].inputs) == {"c", "a", "x"}
    assert inside_bytes(graph, "If") == 2 * 400


def test_a_nested_body_counts_on_top_of_what_is_live_around_it(tmp_path):
    text = """g (float[5, 3, 10] x) => (float[5, 3, 10] y) {
        y = Scan(x) <num_scan_inputs = 1, body = outer (float[3, 10] plane) => (float[3, 10] rows) {
            held = Neg(plane)
            rows = Scan(held) <num_scan_inputs = 1, body = inner (float[10] row) => (float[10] r) {
                q = Neg(row)
                r = Abs(q)
            }>
        }>
    }"""
    model = parse(tmp_path, text)
    env = env_of(model)
    held, rows, q, r = 120, 120, 40, 40
    assert inside_bytes(lower(model, env), "Scan") == held + rows + q + r
    assert flops(model.ir.graph[0], env) == 5 * (30 + 3 * (10 + 10))


def test_a_loop_holds_its_carried_value_and_costs_its_trips(tmp_path):
    text = """g (float[100] x) => (float[100] y) <int64 n = {7}> {
        y = Loop(n, "", x) <body = b (int64 i, bool c, float[100] a) => (bool d, float[100] z) {
            d = Identity(c)
            h = Neg(a)
            z = Add(h, a)
        }>
    }"""
    model = parse(tmp_path, text)
    env = env_of(model)
    assert inside_bytes(lower(model, env), "Loop") == 3 * 400 + 1
    assert flops(model.ir.graph[0], env) == 7 * 200


@pytest.mark.parametrize(
    ("inputs", "call", "multiply_adds", "scratch_floats"),
    [
        ("float[7, 2, 3] a, float[3, 5] b", "MatMul(a, b)", 7 * 2 * 3 * 5, 0),
        ("float[3, 2] a, float[3, 5] b", "Gemm<transA=1>(a, b)", 2 * 3 * 5, 0),
        ("float[7, 2, 3] a, float[3, 5] b", 'Einsum<equation="...ij,jk->...ik">(a, b)', 210, 0),
        ("float[1, 4, 8, 8] a, float[6, 2, 3, 3] b", "Conv<group=2>(a, b)", 6 * 36 * 2 * 9, 0),
        ("float[1, 4, 10] a, float[6, 4, 3] b", "Conv(a, b)", 6 * 8 * 4 * 3, 0),
        ("uint8[1, 4, 10] a, uint8[6, 4, 3] b", "ConvInteger(a, b)", 6 * 8 * 4 * 3, 4 * 3 * 8 // 4),
        ("float[1, 4, 10] a, float[4, 6, 3] b", "ConvTranspose(a, b)", 40 * 6 * 3, 6 * 3 * 10),
        ("float[1, 2, 5, 4] a, float[1, 2, 7, 4] b", "Attention(a, b, b)", 70 * (8 + 8), 70),
    ],
)
def test_work(tmp_path, inputs, call, multiply_adds, scratch_floats):
    text = f"g ({inputs}) => (int64 n) {{ y = {call} n = Size(y) }}"
    model = parse(tmp_path, text, opset=23)
    node, env = model.ir.graph[0], env_of(model)
    assert flops(node, env) == 2 * multiply_adds
    assert scratch_bytes(node, env) == 4 * scratch_floats
    assert (flops(node, {}), scratch_bytes(node, {})) == (0, 0)
