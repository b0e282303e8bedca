"""Random cost graphs and buffer lists, and slow, plain oracles for them."""

import math
from itertools import combinations

from hypothesis import settings
from hypothesis import strategies as st

from lowtide.graph.buffers import Buffer, BufferList
from lowtide.graph.costs import CostGraph, Node, Value

seeded = settings(derandomize=True, deadline=None, max_examples=120)


def _some(draw, items, most):
    return tuple(draw(st.lists(st.sampled_from(items), max_size=most))) if items else ()


@st.composite
def cost_graphs(draw):
    """With views, unread values, nodes of no or many outputs, run-once nodes and `after`."""
    rng = draw(st.randoms(use_true_random=True))
    values, nodes = {"x": Value(64)}, []
    for at in range(draw(st.integers(1, 24))):
        names = list(values)
        inputs = tuple(rng.choice(names[-rng.choice((2, 99)) :]) for _ in range(rng.randrange(4)))
        outputs = tuple(f"v{at}.{nth}" for nth in range(rng.choice((0, 1, 1, 1, 1, 2))))
        for name in outputs:
            view = inputs and rng.random() < 0.25
            values[name] = Value(alias_of=rng.choice(inputs)) if view else Value(rng.randrange(99))
        after = (rng.choice(nodes).name,) if nodes and rng.random() < 0.15 else ()
        cost = rng.choice((0.0, 0.1, 1.0, 7.0))
        nodes.append(Node(f"n{at}", "op", inputs, outputs, cost, rng.random() < 0.85, after))
    return CostGraph(("x",), _some(draw, list(values), 3), values, tuple(nodes))


@st.composite
def schedules(draw, graph):
    """The listed order, with reruns scattered through it."""
    schedule = []
    for at, node in enumerate(graph.nodes, 1):
        schedule += [node.name, *_some(draw, [n.name for n in graph.nodes[:at] if n.recompute], 2)]
    return tuple(schedule)


def buffer_lists():
    row = st.tuples(st.integers(-3, 20), st.integers(0, 12), st.integers(0, 70))
    return st.lists(row, max_size=40).map(
        lambda rows: BufferList.of(
            Buffer(f"b{at}", lower, lower + length, size)
            for at, (lower, length, size) in enumerate(rows)
        )
    )


def training_chain(layers):
    """Each backward step reads its layer's activation, so all are live at the turn."""
    nodes = [Node("f0", "op", (), ("f0",), 1.0)]
    nodes += [Node(f"f{i}", "op", (f"f{i - 1}",), (f"f{i}",), 1.0) for i in range(1, layers)]
    for i in reversed(range(layers)):
        nodes.append(Node(f"b{i}", "op", (nodes[-1].name, f"f{i}"), (f"b{i}",), 1.0))
    return CostGraph((), ("b0",), {node.name: Value(100) for node in nodes}, tuple(nodes))


def live_bytes(graph, schedule):
    """At each step, the storage that the step makes or that anything from then on reads."""
    nodes = {node.name: node for node in graph.nodes}
    behind, reads = dict.fromkeys(graph.inputs, (0, "", 0)), []
    made = set()
    for step, name in enumerate(schedule):
        reads.append({behind[value] for value in nodes[name].inputs})
        for output in nodes[name].outputs:
            value = graph.values[output]
            own = (step, output, value.size_bytes)
            behind[output] = behind[value.alias_of] if value.alias_of else own
            made.add(behind[output])
    reads.append({behind[value] for value in graph.outputs})
    return [
        sum(c[2] for c in made if c[0] == step or (c[0] < step and c in set().union(*reads[step:])))
        for step in range(len(schedule))
    ]


def overlaps(buffers, offsets):
    return [
        (a.id, b.id)
        for (a, at), (b, bt) in combinations(zip(buffers, offsets, strict=True), 2)
        if max(a.lower, b.lower) < min(a.upper, b.upper)
        and max(at, bt) < min(at + a.size, bt + b.size)
    ]


def overhead(graph, schedule):
    """The schedule's cost over the cost of each node once, less one."""
    cost = {node.name: node.cost for node in graph.nodes}
    once = math.fsum(cost.values())
    return math.fsum(cost[name] for name in schedule) / once - 1 if once else 0.0
