"""Small inputs whose best plans are known, and a replay that shares no code with the engine."""

import json
from itertools import combinations

KIB = 1024

# No two buffers have the same size, so a pool that reuses whole blocks wastes some.
BUFFERS = "id,lower,upper,size\na,0,2,300\nb,0,2,200\nc,2,4,400\nd,2,4,100\n"
BUFFERS_PEAK = 500


def _graph(nodes, sizes, outputs):
    return {
        "version": 1,
        "inputs": ["x"],
        "outputs": outputs,
        "values": {name: {"bytes": size} for name, size in {"x": 1, **sizes}.items()},
        "nodes": [
            {"name": f"make_{made}", "op": "op", "inputs": read, "outputs": [made], "cost": 10}
            for made, read in nodes
        ],
    }


def branches(count=4):
    """Listed breadth first, every wide value is live at once. Depth first, only one is."""
    wide, narrow = ([f"{name}{i}" for i in range(count)] for name in ("wide", "narrow"))
    nodes = [(name, ["x"]) for name in wide]
    nodes += [(made, [read]) for made, read in zip(narrow, wide, strict=True)]
    sizes = dict.fromkeys(wide, 64 * KIB) | dict.fromkeys([*narrow, "y"], KIB)
    return _graph([*nodes, ("y", narrow)], sizes, ["y"])


def training(layers=16):
    """A chain that is read again backwards: it has one order, so only recomputing helps."""
    forward = [(f"h{i}", [f"h{i - 1}" if i else "x"]) for i in range(layers)]
    backward = [
        (f"g{i}", [f"h{i}", *([f"g{i + 1}"] if i + 1 < layers else [])])
        for i in reversed(range(layers))
    ]
    nodes = forward + backward
    return _graph(nodes, {made: KIB for made, _ in nodes}, ["g0"])


def saved(folder, content):
    """A cost graph or the text of a buffer list, as a file."""
    text, name = (
        (content, "buffers.csv")
        if isinstance(content, str)
        else (json.dumps(content), "graph.json")
    )
    (folder / name).write_text(text, encoding="utf-8")
    return folder / name


def replay(graph, schedule=None):
    """The peak and overhead of a schedule, by default the listed one."""
    nodes = {node["name"]: node for node in graph["nodes"]}
    steps = [nodes[name] for name in schedule or nodes]
    assert {step["name"] for step in steps} == set(nodes)
    needed, peak = set(graph["outputs"]), 0
    for step in reversed(steps):
        live = (needed | {*step["inputs"], *step["outputs"]}) - {"x"}
        peak = max(peak, sum(graph["values"][name]["bytes"] for name in live))
        needed = (needed - set(step["outputs"])) | set(step["inputs"])
    assert needed == {"x"}
    return peak, len(steps) / len(nodes) - 1


def arena(plan):
    """The arena of a plan.json, once it is seen that no two live buffers overlap."""
    for a, b in combinations(plan["buffers"], 2):
        if a["lower"] < b["upper"] and b["lower"] < a["upper"]:
            assert a["offset"] + a["size"] <= b["offset"] or b["offset"] + b["size"] <= a["offset"]
    return max((each["offset"] + each["size"] for each in plan["buffers"]), default=0)
