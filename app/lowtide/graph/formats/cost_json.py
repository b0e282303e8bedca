"""Cost graphs in JSON, and the rules that tie their names together."""

import json
import re
import reprlib
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictBool, ValidationError
from pydantic_core import ErrorDetails

from lowtide.contract import limits
from lowtide.contract.documents import load_json
from lowtide.contract.errors import BadInput
from lowtide.contract.quantities import parse_bytes, parse_count
from lowtide.contract.wording import listing
from lowtide.graph.buffers import MAX_TOTAL_BYTES
from lowtide.graph.costs import CostGraph, Node, Value
from lowtide.graph.formats import unread
from lowtide.graph.formats.recognition import SEND
from lowtide.graph.formats.text import quoted

COST_GRAPH_VERSION = 1

_MOST_COST = 1e100
_MOST_BRACKETS_PER_NODE = 16
_SIZE_FIELD = re.compile(r"size|(n ?|num |total |size (in )?)?bytes|byte size")

_PLAINER_CAUSES = {
    "model_type": "Input should be an object",
    "finite_number": "Input should be a finite number. Give a real one, or an estimate",
    "too_short": "Input should list at least one node",
    "less_than_equal": f"Input should be at most {_MOST_COST:g}. Give costs in a larger unit",
}
"""By the type of pydantic's error, where its own words would puzzle."""

_Name = Annotated[str, Field(min_length=1)]
_Names = Annotated[list[_Name], Field(fail_fast=True)]


def _not_a_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("Input should be a number")
    return value


def _count(value: object) -> object:
    """pydantic would read the text "1.000" as 1."""
    return parse_count(value) if isinstance(value, str) else _not_a_flag(value)


class _Record(BaseModel):
    model_config = ConfigDict(extra="allow")


class _Value(_Record):
    bytes: Annotated[int, Field(ge=0), BeforeValidator(_count)] | None = None
    alias_of: _Name | None = None


class _Node(_Record):
    name: _Name
    op: Annotated[str, Field(min_length=0)] = ""  # With a bound, pydantic refuses lone surrogates.
    inputs: _Names
    outputs: _Names
    cost: Annotated[
        float, Field(ge=0, le=_MOST_COST, allow_inf_nan=False), BeforeValidator(_not_a_flag)
    ]
    recompute: StrictBool = True
    after: _Names = []


class _Graph(_Record):
    version: int
    inputs: _Names
    outputs: _Names
    values: dict[_Name, _Value]
    nodes: list[_Node] = Field(min_length=1, fail_fast=True)


def read_cost_graph(text: str) -> tuple[CostGraph, tuple[str, ...]]:
    """A graph that obeys every rule of the format, and warnings about what was passed over."""
    document = _document(_parse(text))
    given = _graph(document)
    _check_references(given)
    graph = _in_runnable_order(given)
    _check_views(document, graph)
    _check_other_sizes(document)
    warnings = []
    if ignored := [quoted(field) for field in _ignored_fields(document)]:
        warnings.append(f"Unknown fields are ignored: {listing(ignored)}.")
    if graph.nodes != given.nodes:
        warnings.append("The nodes are not listed in a runnable order. The baseline sorts them.")
    return graph, tuple(warnings)


def cost_document(graph: CostGraph) -> dict[str, Any]:
    """The graph in the format, ready for `json.dump`."""
    values = {
        name: {"alias_of": value.alias_of} if value.alias_of else {"bytes": value.size_bytes}
        for name, value in graph.values.items()
    }
    nodes = (
        {key: list(it) if isinstance(it, tuple) else it for key, it in asdict(node).items()}
        for node in graph.nodes
    )
    return {
        "version": COST_GRAPH_VERSION,
        "inputs": list(graph.inputs),
        "outputs": list(graph.outputs),
        "values": values,
        "nodes": list(nodes),
    }


def write_cost_graph(graph: CostGraph, schedule: Sequence[str], path: Path) -> None:
    """With one field more than the format has: the `schedule` to run its nodes in."""
    document = cost_document(graph) | {"schedule": schedule}
    path.write_text(json.dumps(document) + "\n", encoding="utf-8")


def _parse(text: str) -> Any:
    # A list or an object takes some thirty times its text in memory, so they are counted first.
    limits.check_nodes((text.count("[") + text.count("{")) // _MOST_BRACKETS_PER_NODE)
    try:
        return load_json(text)
    except ValueError as error:
        raise BadInput(
            f"The file is not valid JSON: {error}. Correct it: JSON has no comments or trailing "
            "commas, and only straight double quotes."
        ) from error


def _document(data: Any) -> _Graph:
    if isinstance(data, dict) and "arena_bytes" in data and "nodes" not in data:
        raise BadInput("The file is a plan, not a graph. Send its graph, or plan.csv to repack it.")
    if not isinstance(data, dict) or data.keys().isdisjoint(("nodes", "values")):
        raise BadInput(
            f'The file is JSON, but not a cost graph: an object with "values" and "nodes". {SEND}'
        )
    version = data.get("version", COST_GRAPH_VERSION)
    if version not in (COST_GRAPH_VERSION, str(COST_GRAPH_VERSION)):
        raise BadInput(
            f"The cost graph has version {version!r:.40}, and this lowtide reads version "
            f"{COST_GRAPH_VERSION}. Write that version, or upgrade lowtide."
        )
    if isinstance(nodes := data.get("nodes"), list):
        limits.check_nodes(len(nodes))
    try:
        return _Graph.model_validate(data)
    except ValidationError as error:
        raise _refusal(error.errors()[0]) from error


def _refusal(fault: ErrorDetails) -> BadInput:
    place = quoted(".".join(map(str, fault["loc"])))
    cause = _PLAINER_CAUSES.get(fault["type"], fault["msg"].removeprefix("Value error, "))
    is_short = not isinstance(fault["input"], dict | list)
    found = f", which is {json.dumps(fault['input']):.40}" if is_short else ""
    return BadInput(f"The cost graph is wrong at {place}{found}: {cause}.")


def _graph(document: _Graph) -> CostGraph:
    inputs = frozenset(document.inputs)
    values = {name: _value(name, value, name in inputs) for name, value in document.values.items()}
    nodes = tuple(
        Node(n.name, n.op, tuple(n.inputs), tuple(n.outputs), n.cost, n.recompute, tuple(n.after))
        for n in document.nodes
    )
    # Inputs are not counted, so they need no size.
    values = dict.fromkeys(document.inputs, Value()) | values
    return CostGraph(tuple(document.inputs), tuple(document.outputs), values, nodes)


def _value(name: str, value: _Value, is_input: bool) -> Value:
    if value.alias_of is not None:
        return Value(alias_of=value.alias_of)
    if value.bytes is None and not is_input:
        raise BadInput(f'Value {quoted(name)} has no size. Give it "bytes" or "alias_of".')
    return Value(value.bytes or 0)


def _check_views(document: _Graph, graph: CostGraph) -> None:
    """A view's own "bytes" is not counted, so it must lie within the storage that is."""
    for name in graph.inputs:
        if (base := graph.values[name].alias_of) is not None and base not in graph.inputs:
            raise BadInput(
                f"The input {quoted(name)} is an alias of {quoted(base)}, which is no input. "
                'Remove its "alias_of", or let a node make it.'
            )
    for name, owner in graph.storage.items():
        view_bytes, storage_bytes = document.values[name].bytes or 0, graph.values[owner].size_bytes
        if view_bytes > storage_bytes:
            raise BadInput(
                f"Value {quoted(name)} has {view_bytes} bytes, but is an alias of storage that has "
                f'{storage_bytes}. Remove its "bytes" if it is a view, and else its "alias_of".'
            )


def _check_other_sizes(document: _Graph) -> None:
    for name, value in document.values.items():
        for field, given in (value.model_extra or {}).items():
            if _SIZE_FIELD.fullmatch(unread.words(field)) and _is_other_size(given, value.bytes):
                raise BadInput(
                    f'Value {quoted(name)} has "bytes" {value.bytes} and {quoted(field)} '
                    f"{given!r:.40}, which disagree. Remove the one that is not meant."
                )


def _is_other_size(given: object, size_bytes: int | None) -> bool:
    """A list under "size" is a shape, as in PyTorch."""
    if size_bytes is None or not isinstance(given, int | float | str):
        return False
    with suppress(ValueError):
        return (parse_bytes(given) if isinstance(given, str) else given) not in (size_bytes, None)
    return True


def _ignored_fields(document: _Graph) -> list[str]:
    """The unknown ones. One that would change the answer is refused."""
    ignored: set[str] = set()
    for records, rules, optional in (
        ([document], unread.OF_GRAPHS, ()),
        (document.values.values(), unread.OF_VALUES, ("alias_of",)),
        (document.nodes, unread.OF_NODES, ("recompute", "after")),
    ):
        given = defaultdict(set)
        for record in records:
            for field, value in (record.model_extra or {}).items():
                given[field].add(value if isinstance(value, str) else reprlib.repr(value))
        for field, values in given.items():
            rule = unread.rule_for(field, rules, optional)
            if rule and (reason := unread.objection(rule, values)):
                raise BadInput(f"The cost graph's field {quoted(field)} {reason}.")
        ignored.update(given)
    return sorted(ignored)


def _check_references(graph: CostGraph) -> None:
    """Every name means one thing, and everything that is named exists."""
    nodes: set[str] = set()
    available = set(graph.inputs)
    for node in graph.nodes:
        if node.name in nodes:
            raise BadInput(f"Two nodes are named {quoted(node.name)}. Rename one.")
        nodes.add(node.name)
        _check_outputs(graph, node, available)
    for node in graph.nodes:
        _check_needs(node, available, nodes)
    for name in graph.outputs:
        if name not in available:
            raise BadInput(f"No node makes the output {quoted(name)}. Add one, or drop the output.")
    if sum(value.size_bytes for value in graph.values.values()) > MAX_TOTAL_BYTES:
        raise BadInput("The values' sizes add up to more than 64 PiB. Give sizes in bytes.")


def _in_runnable_order(graph: CostGraph) -> CostGraph:
    """The listed order, with any node that is needed early moved ahead of what needs it."""
    nodes = {node.name: node for node in graph.nodes}
    maker = {value: node.name for node in graph.nodes for value in node.outputs}

    def needs(node: Node) -> Iterator[str]:
        yield from (maker[value] for value in node.inputs if value in maker)
        yield from node.after

    done: dict[str, Node] = {}
    for node in graph.nodes:
        path = {node.name: needs(node)}
        while path:
            waiting = next(reversed(path.values()))
            needed = next((name for name in waiting if name not in done), None)
            if needed is None:
                name, _ = path.popitem()
                done[name] = nodes[name]
            elif needed in path:
                raise _cycle(path, needed)
            else:
                path[needed] = needs(nodes[needed])
    return replace(graph, nodes=tuple(done.values()))


def _check_outputs(graph: CostGraph, node: Node, available: set[str]) -> None:
    inputs = frozenset(node.inputs)
    for name in node.outputs:
        if name not in graph.values:
            raise BadInput(
                f'Node {quoted(node.name)} makes {quoted(name)}, which is missing from "values". '
                "Add it there with its size."
            )
        if name in available:
            raise BadInput(
                f"Node {quoted(node.name)} makes {quoted(name)}, which is already an input or "
                "made elsewhere. Give each result a name of its own."
            )
        if (base := graph.values[name].alias_of) is not None and base not in inputs:
            raise BadInput(
                f"Value {quoted(name)} is an alias of {quoted(base)}, which its node "
                f"{quoted(node.name)} does not read. Add that to the node's inputs."
            )
        available.add(name)


def _check_needs(node: Node, values: Container[str], nodes: Container[str]) -> None:
    for name in node.inputs:
        if name not in values:
            raise BadInput(
                f"Node {quoted(node.name)} reads {quoted(name)}, which is missing: no node makes "
                'it. Add its node, or list it in the graph\'s "inputs".'
            )
    for name in node.after:
        if name not in nodes:
            raise BadInput(
                f"Node {quoted(node.name)} must run after {quoted(name)}, which is not a node. "
                'Use node names in "after".'
            )


def _cycle(path: Mapping[str, object], start: str) -> BadInput:
    names = list(path)
    loop = names[names.index(start) :]
    shown = [*map(quoted, loop[:6]), *(["..."] if len(loop) > 6 else []), quoted(start)]
    return BadInput(f"The graph has a cycle: {' needs '.join(shown)}. Remove one of these edges.")
