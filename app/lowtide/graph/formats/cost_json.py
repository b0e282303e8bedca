"""Cost graphs in JSON."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictBool, ValidationError
from pydantic_core import PydanticCustomError

from lowtide.contract import limits
from lowtide.contract.errors import BadInput
from lowtide.contract.wording import listing
from lowtide.graph.costs import CostGraph, Node, Value
from lowtide.graph.formats.cost_rules import check_references, in_runnable_order
from lowtide.graph.formats.recognition import SEND
from lowtide.graph.formats.text import quoted

COST_GRAPH_VERSION = 1

_MOST_COST = 1e100
_MOST_BRACKETS_PER_NODE = 16

_PLAINER_CAUSES = {
    "model_type": "Input should be an object",
    "too_short": "Input should list at least one node",
    "less_than_equal": f"Input should be at most {_MOST_COST:g}. Give costs in a larger unit",
}
"""By the type of pydantic's error, where its own words would puzzle."""

_Name = Annotated[str, Field(min_length=1)]
_Names = Annotated[list[_Name], Field(fail_fast=True)]


def _not_a_flag(value: object) -> object:
    if isinstance(value, bool):
        raise PydanticCustomError("number_type", "Input should be a number")
    return value


class _Record(BaseModel):
    model_config = ConfigDict(extra="allow")


class _Value(_Record):
    bytes: Annotated[int, Field(ge=0), BeforeValidator(_not_a_flag)] | None = None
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
    check_references(given)
    graph = in_runnable_order(given)
    warnings = []
    if unknown := _unknown_fields(document):
        warnings.append(
            f"Unknown fields are ignored: {listing([quoted(name) for name in unknown])}."
        )
    if graph.nodes != given.nodes:
        warnings.append("The nodes are not listed in a runnable order. The baseline sorts them.")
    return graph, tuple(warnings)


def write_cost_graph(graph: CostGraph, schedule: Sequence[str], path: Path) -> None:
    """With one field more than the format has: the `schedule` to run its nodes in."""
    values = {
        name: {"alias_of": value.alias_of} if value.alias_of else {"bytes": value.size_bytes}
        for name, value in graph.values.items()
    }
    document = {
        "version": 1,
        "inputs": graph.inputs,
        "outputs": graph.outputs,
        "values": values,
        "nodes": list(map(asdict, graph.nodes)),
        "schedule": schedule,
    }
    path.write_text(json.dumps(document) + "\n", encoding="utf-8")


def _parse(text: str) -> Any:
    # A list or an object takes some thirty times its text in memory, so they are counted first.
    limits.check_nodes((text.count("[") + text.count("{")) // _MOST_BRACKETS_PER_NODE)
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        raise BadInput(
            f"The file is not valid JSON at line {error.lineno}, column {error.colno} "
            f"({error.msg}). Correct it there, or check that it is not cut short."
        ) from error
    except BadInput:
        raise
    except (RecursionError, ValueError) as error:
        raise BadInput(
            f"The JSON is nested too deeply, or has too long a number, to be a cost graph. {SEND}"
        ) from error


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise BadInput(f"The JSON gives the key {quoted(key)} twice in one object. Remove one.")
    return fields


def _document(data: Any) -> _Graph:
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
        first = error.errors()[0]
        place = quoted(".".join(map(str, first["loc"])))
        cause = _PLAINER_CAUSES.get(first["type"], first["msg"])
        raise BadInput(f"The cost graph is wrong at {place}: {cause}.") from error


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


def _unknown_fields(document: _Graph) -> list[str]:
    records = (document, *document.nodes, *document.values.values())
    return sorted({field for record in records for field in record.model_extra or ()})
