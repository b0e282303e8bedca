"""A graph that remembers values by content, so that it can be stored between calls."""

import hashlib
from collections.abc import Container, Mapping, Sequence
from typing import Any

from lowtide.contract.errors import BadInput
from lowtide.contract.quantities import format_bytes
from lowtide.contract.version import VERSION
from lowtide.eager import operators
from lowtide.eager.arrays import digest, is_storable, storable
from lowtide.eager.graph import Graph
from lowtide.eager.nodes import Node, Slot, ancestry
from lowtide.graph.onnx.tensor_info import Array, Feeds

_VERSIONS_KEPT = 4
"""How many versions of each value the stored memo keeps, on average."""


class MemoisedGraph(Graph):
    """A leaf's key hashes its contents, and an operator's hashes itself and its inputs' keys.

    What depends on a random draw would never be asked for again, and is left to `Graph`.
    """

    def __init__(self, seed: int, opset: int, memo: Feeds) -> None:
        super().__init__(seed, opset)
        self.contents: dict[Node, str | None] = {}
        """The key of each operator's present version."""
        self._memo = memo
        """In order of use, with the latest last."""
        self._keys: dict[Node, str] = {}

    def assign(self, changes: Mapping[Slot, Any]) -> None:
        super().assign(changes)
        # Marking stops at stale nodes, and a recalled value may follow one. So mark them all.
        for node in self.nodes:
            if node.outputs[0] in changes or not node.is_stored:
                self._keys.pop(node, None)
                node.stale = not node.is_stored

    def evaluate(self, wanted: Sequence[Slot], *, redraw: bool = True) -> list[Array]:
        arrays = super().evaluate(wanted, redraw=redraw)
        for slot in wanted:
            self._remember(slot)
        return arrays

    def key(self, slot: Slot) -> str:
        for node in ancestry([slot], stop=lambda each: each.node in self._keys):
            self._keys[node] = (
                digest(node.outputs[0].held()) if node.is_stored else self._hash(node)
            )
        return f"{self._keys[slot.node]}.{slot.position}"

    def worth_keeping(self, most_bytes: int) -> Feeds:
        """Every constant and variable, and up to `most_bytes` more of the latest other values."""
        leaves = (node.outputs[0] for node in self.nodes if node.is_stored)
        stored = {self.key(slot): storable(slot.held(), slot.name) for slot in leaves}
        if (size_bytes := sum(array.nbytes for array in stored.values())) > most_bytes:
            raise BadInput(
                f"The session's constants and variables would take {format_bytes(size_bytes)}, "
                f"and the limit is {format_bytes(most_bytes)}. Upload a model this large instead."
            )
        return stored | self._latest(most_bytes, apart_from=stored)

    def _latest(self, room_bytes: int, apart_from: Container[str]) -> Feeds:
        latest: Feeds = {}
        for key, array in reversed(self._memo.items()):
            if len(latest) == _VERSIONS_KEPT * len(self.slots):
                break
            if key not in apart_from and array.nbytes <= room_bytes:
                latest[key] = array
                room_bytes -= array.nbytes
        return dict(reversed(latest.items()))

    def _is_current(self, slot: Slot, redraw: bool) -> bool:
        if slot.node.volatile or slot.node.is_stored:
            return super()._is_current(slot, redraw)
        if (array := self._memo.pop(key := self.key(slot), None)) is None:
            return False
        slot.array = self._memo[key] = array
        self._count_version(slot.node)
        return True

    def _settle(self, node: Node) -> None:
        if node.volatile:
            super()._settle(node)
            return
        self._count_version(node)
        if node.kept:
            for slot in node.outputs:
                self._remember(slot)

    def _count_version(self, node: Node) -> None:
        if self.contents.get(node) != (key := self.key(node.outputs[0])):
            self.contents[node] = key
            node.version += 1

    def _remember(self, slot: Slot) -> None:
        if not (slot.node.volatile or slot.node.is_stored) and is_storable(slot.held()):
            self._memo[self.key(slot)] = slot.held()

    def _hash(self, node: Node) -> str:
        inputs = [slot and (self._keys[slot.node], slot.position) for slot in node.inputs]
        operator = (node.op, operators.identity(node.attributes), len(node.outputs))
        return hashlib.sha256(repr((VERSION, operator, inputs)).encode()).hexdigest()
