"""Small graphs for the service, and a way to send them past its cache."""

import json
from collections.abc import Mapping
from typing import Any

import onnx.parser

from tests.service.running import WAIT, Service

TINY_MODEL = onnx.parser.parse_model("""
    <ir_version: 9, opset_import: ["": 18]>
    tiny (float[64, 64] x) => (float[64, 64] y) { h = MatMul(x, x)  r = Relu(h)  y = Add(r, x) }
""").SerializeToString()


def cost_graph(layers: int) -> bytes:
    """A chain's forward and backward passes."""
    steps = [(f"h{n}", [f"h{n - 1}"]) for n in range(1, layers + 1)]
    steps.append((f"g{layers}", [f"h{layers}"]))
    steps += [(f"g{n}", [f"g{n + 1}", f"h{n}"]) for n in reversed(range(layers))]
    nodes = [
        {
            "name": f"make_{made}",
            "op": "layer",
            "inputs": read,
            "outputs": [made],
            "cost": 1 + n % 5,
        }
        for n, (made, read) in enumerate(steps)
    ]
    values = {name: {"bytes": 64 << n % 3} for n, name in enumerate(["h0", *dict(steps)])}
    graph = {"version": 1, "inputs": ["h0"], "outputs": ["g0"], "values": values, "nodes": nodes}
    return json.dumps(graph).encode()


def uncached(
    service: Service, graph: bytes, options: Mapping[str, object] = {}, *, wait: bool = True
) -> dict[str, Any]:
    job = service.optimize(graph, json.dumps({**options, "cache": False}), WAIT if wait else None)
    assert job["status"] == "succeeded" or not wait, job["error"]
    return job
