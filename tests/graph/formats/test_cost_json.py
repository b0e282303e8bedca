import json

import pytest

from lowtide.contract.errors import BadInput
from lowtide.graph.costs import Node, Value
from lowtide.graph.formats.cost_json import read_cost_graph
from lowtide.graph.lifetimes import listed

TEXT = """{
  "version": 1, "inputs": ["x"], "outputs": ["y"],
  "values": {"h": {"bytes": 4096}, "v": {"alias_of": "h"}, "y": {"bytes": 64}},
  "nodes": [
    {"name": "up", "op": "matmul", "inputs": ["x"], "outputs": ["h"], "cost": 5},
    {"name": "flat", "inputs": ["h"], "outputs": ["v"], "cost": 0},
    {"name": "down", "op": "sum", "inputs": ["v"], "outputs": ["y"], "cost": 2.5,
     "recompute": false, "after": ["up"]}
  ]
}"""


def test_every_field_is_read():
    graph, warnings = read_cost_graph(TEXT)
    assert (graph.inputs, graph.outputs, warnings) == (("x",), ("y",), ())
    assert graph.nodes[2] == Node("down", "sum", ("v",), ("y",), 2.5, False, ("up",))
    assert graph.values == {"x": Value(), "h": Value(4096), "v": Value(0, "h"), "y": Value(64)}


@pytest.mark.parametrize("number", ["4096.0", "4.096e3", '"4096"', '"4,096"'])
def test_a_size_may_be_written_as_any_whole_number(number):
    assert read_cost_graph(TEXT.replace("4096", number))[0].values["h"] == Value(4096)


@pytest.mark.parametrize(
    ("after", "field"),
    [
        ('"version": 1', '"unit": "flops"'),
        ('"bytes": 64', '"size": [4, 4]'),
        ('"bytes": 64', '"nbytes": 64'),
        ('"bytes": 64', '"align": 1'),
        ('"bytes": 64', '"device": "cuda:0"'),
        ('"cost": 5', '"padding": 3'),
        ('"cost": 5', '"workspace": 0'),
    ],
)
def test_a_field_that_changes_nothing_is_only_reported(after, field):
    graph, [warning] = read_cost_graph(TEXT.replace(after, f"{after}, {field}"))
    assert (graph, field.split('"')[1] in warning) == (read_cost_graph(TEXT)[0], True)


def test_a_view_may_give_its_size():
    assert read_cost_graph(TEXT.replace('"h"}', '"h", "bytes": 8}')) == read_cost_graph(TEXT)


def test_a_deep_graph_listed_backwards_is_sorted():
    names = [str(at) for at in range(3000)]
    nodes = [
        {"name": name, "inputs": [str(int(name) - 1)], "outputs": [name], "cost": 1}
        for name in reversed(names)
    ]
    values = {name: {"bytes": 1} for name in names}
    document = {"version": 1, "inputs": ["-1"], "outputs": [], "values": values, "nodes": nodes}
    graph, [warning] = read_cost_graph(json.dumps(document))
    assert list(listed(graph)) == names
    assert "order" in warning


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"version": 1', '"version": 2', "version 2"),
        ('"version": 1,', "", "version.*required"),
        ("]\n}", "", "not valid JSON: .*line 9.*at the end of the text"),
        ('["x"], "outputs": ["h"]', '["y"], "outputs": ["h"]', "cycle: 'up' needs 'down' needs"),
        ('"after": ["up"]', '"after": ["down"]', "cycle"),
        ('"after": ["up"]', '"after": ["h"]', "not a node"),
        ('"inputs": ["v"]', '"inputs": ["w"]', "'w', which is missing"),
        ('"outputs": ["y"],\n', '"outputs": ["z"],', "output 'z'"),
        (', "y": {"bytes": 64}', "", 'missing from "values"'),
        ('"y": {', '"h": {', "'h' twice, as .*4096.* and .*64"),
        ('["up"]}', '["up"]},', "not valid JSON: .*line [89] column"),
        ('"nodes": [', '"nodes": [ // in order', "line 4 column 14.*at '// in order"),
        ("4096", '"4.000"', "decimals or a thousands separator"),
        ('"name": "flat"', '"name": "up"', "Two nodes"),
        ('"outputs": ["v"]', '"outputs": ["h"]', "made elsewhere"),
        ('"alias_of": "h"', '"alias_of": "x"', "does not read"),
        ('{"bytes": 64}', "{}", "no size"),
        ('{"bytes": 64}', "64", "values.y.*object"),
        ("4096", "-1", "values.h.bytes"),
        ("4096", "1.5", "values.h.bytes"),
        ("4096", "true", "values.h.bytes"),
        ("4096", str(2**70), "add up"),
        ("2.5", "1e308", r"nodes.2.cost.*at most 1e\+100"),
        ('"nodes": [', '"nodes": [], "spare": [', "at least one node"),
        ("recompute", "recomptue", "'recomptue'.*Call it recompute"),
        ('"after"', '"dependsOn"', "'dependsOn'.*Use \"after\""),
        ('"cost": 5', '"cost": 5, "workspace_bytes": 512', "scratch memory"),
        ('"version": 1', '"version": 1, "unit": "KiB"', "unit of sizes"),
        ('"bytes": 64', '"bytes": 64, "align": 256', "'align'.*alignment option"),
        ('"bytes": 64', '"bytes": 64, "size": 16', "\"bytes\" 64 and 'size' 16"),
        ('"bytes": 64', '"bytes": 64, "aliasOf": "v"', "Call it alias_of"),
        ('"alias_of": "h"', '"alias_of": "h", "bytes": 4097', "alias of storage that has 4096"),
        ('"values": {', '"values": {"x": {"alias_of": "h"}, ', "'h', which is no input"),
        ("2.5", "NaN", "nodes.2.cost.*NaN.*finite"),
        ('"flat"', '"\\ud800"', "nodes.1.name"),
    ],
)
def test_faults_are_named(old, new, cause):
    with pytest.raises(BadInput, match=cause):
        read_cost_graph(TEXT.replace(old, new))
