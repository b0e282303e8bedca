"""Moccasin's graphs, which networkx wrote in two dialects, as cost graphs."""

from collections import defaultdict
from typing import Any, NamedTuple

FILES = {
    "rl1": "random_layered_n100_*.json",
    "rl2": "random_layered_n250_*.json",
    "rl3": "random_layered_n500_*.json",
    "rl4": "random_layered_n1000_*.json",
    "fcn8": "fcn_8_vgg*_train_nx.json",
    "resnet50": "ResNet50*_train_nx.json",
}


class _Keys(NamedTuple):
    node: str
    size: str
    cost: str
    source: str
    target: str


_CHECKMATE = _Keys("id", "cost_ram", "cost_cpu", "source", "target")
_LAYERED = _Keys("name", "out_cost", "duration", "0", "1")


def cost_graph(document: dict[str, Any]) -> dict[str, object]:
    """Each node makes one value. The baseline is the order that the file gives, or lists."""
    keys = _CHECKMATE if _CHECKMATE.size in document["nodes"][0] else _LAYERED
    nodes = {node[keys.node]: node for node in document["nodes"]}
    [edges] = (v for name, v in document.items() if name != "nodes" and isinstance(v, list))
    operands = defaultdict(list)
    for edge in edges:
        operands[edge[keys.target]].append(f"v{edge[keys.source]}")
    steps = [
        {"name": f"n{n}", "inputs": operands[n], "outputs": [f"v{n}"], "cost": nodes[n][keys.cost]}
        for n in document["graph"].get("order", nodes)
    ]
    values = {f"v{n}": {"bytes": int(node[keys.size])} for n, node in nodes.items()}
    return {"version": 1, "inputs": [], "outputs": [], "values": values, "nodes": steps}
