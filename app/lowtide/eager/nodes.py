"""The nodes of an eager graph, and the slots that hold their outputs."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import onnx_ir as ir

from lowtide.graph.onnx.tensor_info import Array, TensorInfo

CONSTANT, VARIABLE, SOURCE = "constant", "variable", "source"
"""The `op` of a node that is no operator. ONNX's own names start with a capital."""


@dataclass(eq=False, repr=False, slots=True)
class Node:
    index: int
    """Its place in the order of insertion, which is a topological order."""
    name: str
    op: str
    inputs: tuple["Slot | None", ...] = ()
    attributes: Mapping[str, ir.Attr] = field(default_factory=dict)
    outputs: tuple["Slot", ...] = ()
    named: bool = False
    """Its name is the user's."""
    read: Callable[[], Array] | None = None
    """A source's present contents."""
    mutable: bool = False
    """It is random, or a source."""
    volatile: bool = False
    """It is mutable, or depends on a node that is."""
    kept: bool = True
    """Its values outlive their readers. Those of a recorded node don't."""
    stale: bool = True
    """An input's version has changed since it ran. Then its dependants are stale too."""
    version: int = 0

    @property
    def is_stored(self) -> bool:
        return self.op in (CONSTANT, VARIABLE)

    @property
    def is_leaf(self) -> bool:
        return self.is_stored or self.op == SOURCE

    def operands(self) -> Iterator["Slot"]:
        return (slot for slot in self.inputs if slot is not None)


@dataclass(eq=False, repr=False, slots=True)
class Slot:
    """One output of a node."""

    node: Node
    position: int
    info: TensorInfo | None
    """Its type and shape. None if the shape depends on the contents of variables."""
    array: Array | None = None
    readers: list[Node] = field(default_factory=list)

    @property
    def name(self) -> str:
        return output_name(self.node.name, self.position)

    def held(self) -> Array:
        assert self.array is not None
        return self.array


def output_name(node_name: str, position: int) -> str:
    return f"{node_name}:{position}" if position else node_name


def ancestry(slots: Iterable[Slot], stop: Callable[[Slot], bool] = lambda _: False) -> list[Node]:
    """The nodes that make `slots`, in order, without going through a slot where `stop` holds."""
    found: set[Node] = set()
    pending = list(slots)
    while pending:
        slot = pending.pop()
        if slot.node not in found and not stop(slot):
            found.add(slot.node)
            pending.extend(slot.node.operands())
    return sorted(found, key=lambda node: node.index)
