import json

import pytest

from lowtide.graph.fingerprint import buffer_list_hash, cost_graph_hash
from lowtide.graph.formats.buffer_csv import read_buffers
from lowtide.graph.formats.cost_json import read_cost_graph
from tests.pipeline.checkpoints import renamed
from tests.pipeline.graphs import branches

CHANGES = {
    "size": lambda graph: graph["values"]["wide1"].update(bytes=5),
    "input size": lambda graph: graph["values"]["x"].update(bytes=5),
    "view": lambda graph: graph["values"].update(narrow0={"alias_of": "wide0"}),
    "cost": lambda graph: graph["nodes"][1].update(cost=11),
    "op": lambda graph: graph["nodes"][1].update(op="other"),
    "once": lambda graph: graph["nodes"][1].update(recompute=False),
    "after": lambda graph: graph["nodes"][1].update(after=["make_wide0"]),
    "edge": lambda graph: graph["nodes"][1].update(inputs=["wide0"]),
    "output": lambda graph: graph["outputs"].append("wide0"),
    "order": lambda graph: graph["nodes"].insert(1, graph["nodes"].pop(4)),
}


def hashed(graph):
    return cost_graph_hash(read_cost_graph(json.dumps(graph))[0])


def test_a_cost_graph_hashes_by_all_but_its_names():
    assert hashed(renamed(branches())[0]) == hashed(branches())


@pytest.mark.parametrize("change", CHANGES)
def test_any_other_change_to_a_cost_graph_shows(change):
    CHANGES[change](graph := branches())
    assert hashed(graph) != hashed(branches())


def test_a_buffer_list_hashes_by_all_but_its_ids():
    def of(row):
        return buffer_list_hash(
            read_buffers(f"id,lower,upper,size,alignment,offset,gaps\n{row}")[0]
        )

    assert of("a,0,9,8,1,,") == of("b,0,9,8,1,,")
    rows = ["0,9,8,1,,", "1,9,8,1,,", "0,8,8,1,,", "0,9,9,1,,", "0,9,8,2,,", "0,9,8,1,4,"]
    rows += ["0,9,8,1,,2-4", "0,9,8,1,,2-5"]
    assert len({of(f"a,{row}") for row in rows}) == len(rows)
