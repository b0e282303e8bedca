import json

import pytest

import lowtide
from benchmarks.inputs import moccasin_graph
from benchmarks.suite import Folders

SIZES = (1, 10, 100, 1000)
EDGES = ((0, 1), (0, 2), (2, 3))
CHECKMATE = {
    "graph": {},
    "nodes": [{"id": n, "name": "x", "cost_ram": s, "cost_cpu": 1} for n, s in enumerate(SIZES)],
    "links": [{"source": a, "target": b} for a, b in EDGES],
}
LAYERED = {
    "graph": {"order": [0, 2, 3, 1]},
    "nodes": [{"name": n, "out_cost": size, "duration": 1} for n, size in enumerate(SIZES)],
    "edges": [{"0": a, "1": b} for a, b in EDGES],
}


@pytest.mark.parametrize(
    ("name", "file", "document", "peak_bytes"),
    [
        ("fcn8", "fcn_8_vgg (MLSys)_32_(416, 608, 3)_train_nx.json", CHECKMATE, 1100),
        ("rl1", "random_layered_n100_w0.27.json", LAYERED, 1101),
    ],
)
def test_both_dialects_become_cost_graphs_in_their_order(
    tmp_path, name, file, document, peak_bytes
):
    (data := tmp_path / "moccasin" / "data").mkdir(parents=True)
    (data / file).write_text(json.dumps(document))
    graph = moccasin_graph(Folders(tmp_path, tmp_path, tmp_path), name)
    assert lowtide.inspect(graph).peak_bytes == peak_bytes
