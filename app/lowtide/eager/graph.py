"""The eager graph: insertion, invalidation and evaluation.

Changes are pushed and values are pulled. A new version marks its dependants stale, stopping at
those that already are; a request walks back only through what is stale or missing. So a call costs
what it runs, whatever the size of the graph, and nothing recurses.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from lowtide.contract.errors import BadInput
from lowtide.contract.sessions import LEAST_OPSET
from lowtide.eager import operators
from lowtide.eager.arrays import digest, fitted, info_of, owned
from lowtide.eager.nodes import CONSTANT, SOURCE, VARIABLE, Node, Slot, ancestry
from lowtide.graph.onnx.schemas import Known
from lowtide.graph.onnx.tensor_info import Array, TensorInfo


class Graph:
    def __init__(self, seed: int, opset: int) -> None:
        if opset not in range(LEAST_OPSET, (newest := onnx.defs.onnx_opset_version()) + 1):
            raise BadInput(
                f"A session can't use opset {opset!r}. Choose {LEAST_OPSET} to {newest}."
            )
        if not isinstance(seed, int | np.integer) or seed < 0:
            raise BadInput(f"The seed is {seed!r}. Choose an integer that is not negative.")
        self.seed, self.opset = int(seed), int(opset)
        self.nodes: list[Node] = []
        self.slots: dict[str, Slot] = {}
        self.ran: list[str] = []
        self._by_identity: dict[Hashable, Node] = {}

    def constant(self, array: Array, name: str | None = None) -> Slot:
        identity = (_checked_name(name), digest(array))
        node = self._by_identity.get(identity) or self._leaf(CONSTANT, array, name, identity)
        return node.outputs[0]

    def variable(self, array: Array, name: str | None = None) -> Slot:
        return self._leaf(VARIABLE, array, name, object()).outputs[0]

    def source(self, read: Callable[[], Any], name: str | None = None) -> Slot:
        node = self._leaf(SOURCE, owned(read(), "What the source gave"), name, object())
        node.read, node.mutable, node.volatile = read, True, True
        self.ran.append(node.name)
        return node.outputs[0]

    def assign(self, changes: Mapping[Slot, Any]) -> None:
        """Gives each variable new data or a slot's contents. All is read before any is written."""
        forms = {variable: _form_of(variable) for variable in changes}
        slots = [each for each in changes.values() if isinstance(each, Slot)]
        held = dict(zip(slots, self.evaluate(slots), strict=True))
        arrays = {
            variable: fitted(
                held[data] if isinstance(data, Slot) else data, variable.name, forms[variable]
            )
            for variable, data in changes.items()
        }
        for variable, array in arrays.items():
            variable.array = array
            self._advance(variable.node)

    def insert(
        self,
        op: str,
        inputs: Sequence[Any],
        attributes: Mapping[str, Any],
        *,
        outputs: int | None = None,
        name: str | None = None,
        record: bool = False,
    ) -> Node:
        """An input is a slot, None if it is left out, or data for a constant.

        The same operator on the same inputs is found again, unless it is random.
        """
        schema = operators.schema_of(op, self.opset)
        typed = operators.typed_attributes(schema, attributes)
        count = operators.output_count(schema, typed, outputs)
        with self.undoing_on_error():
            slots = tuple(
                each
                if each is None or isinstance(each, Slot)
                else self.constant(operators.literal(schema, at, inputs))
                for at, each in enumerate(inputs)
            )
            is_random = operators.is_random(op, slots)
            identity = object() if is_random else (op, slots, operators.identity(typed), count)
            existing = self._by_identity.get(identity)
            node = existing or self._operator(op, slots, typed, count, name, identity)
            if not record:
                for each in (node, *(slot.node for slot in node.operands())):
                    each.kept = True
                # A new node takes the draws that are held, or building a chain would be quadratic.
                self.evaluate(node.outputs, redraw=existing is not None)
        return node

    def evaluate(self, wanted: Sequence[Slot], *, redraw: bool = True) -> list[Array]:
        """Run what `wanted` needs, and free each recorded value after its last reader."""
        due = ancestry(wanted, stop=lambda slot: self._is_current(slot, redraw))
        reads_left = Counter(slot for node in due for slot in node.operands())
        reads_left.update(wanted)
        made = set(due)
        for node in due:
            self._run(node)
            reads_left.subtract(node.operands())
            for slot in (*node.operands(), *node.outputs):
                if not (reads_left[slot] or slot.node.kept) and slot.node in made:
                    slot.array = None
        return [slot.held() for slot in wanted]

    @contextmanager
    def undoing_on_error(self) -> Iterator[None]:
        count = len(self.nodes)
        try:
            yield
        except BaseException:
            while len(self.nodes) > count:
                self._remove_last()
            raise

    def _is_current(self, slot: Slot, redraw: bool) -> bool:
        node = slot.node
        return slot.array is not None and not node.stale and not (redraw and node.volatile)

    def _run(self, node: Node) -> None:
        arrays = operators.computed(node, self.opset, self.seed)
        for slot, array in zip(node.outputs, arrays, strict=True):
            slot.array = array
        self.ran.append(node.name)
        self._settle(node)

    def _settle(self, node: Node) -> None:
        """Give a node that ran a new version, unless it only recomputed a value that was freed."""
        if node.stale or node.mutable:
            self._advance(node)

    def _advance(self, node: Node) -> None:
        node.version, node.stale = node.version + 1, False
        pending = [node]
        while pending:
            for slot in pending.pop().outputs:
                for reader in slot.readers:
                    if not reader.stale:
                        reader.stale = True
                        pending.append(reader)

    def _leaf(self, op: str, array: Array, name: str | None, identity: Hashable) -> Node:
        node = Node(len(self.nodes), self._name(name, op), op, stale=False, version=1)
        node.named = name is not None
        node.outputs = (Slot(node, 0, info_of(array, with_data=op == CONSTANT), array),)
        return self._add(node, identity)

    def _operator(
        self,
        op: str,
        inputs: tuple[Slot | None, ...],
        attributes: Mapping[str, ir.Attr],
        count: int,
        name: str | None,
        identity: Hashable,
    ) -> Node:
        node = Node(len(self.nodes), self._name(name, op), op, inputs, attributes, kept=False)
        node.named, node.mutable = name is not None, operators.is_random(op, inputs)
        node.volatile = node.mutable or any(slot.node.volatile for slot in node.operands())
        env: Known = [None] * count
        if all(slot.info for slot in node.operands()):
            given = [slot.info if slot else None for slot in inputs]
            env = operators.checked(node, given, count, self.opset)
        node.outputs = tuple(Slot(node, at, info) for at, info in enumerate(env))
        return self._add(node, identity)

    def _name(self, given: str | None, op: str) -> str:
        if given is None:
            name = f"{op}_{len(self.nodes)}"
            while name in self.slots:
                name += "_"
            return name
        if _checked_name(given) in self.slots:
            raise BadInput(f"The session already has a value named {given}. Choose another name.")
        return given

    def _add(self, node: Node, identity: Hashable) -> Node:
        self.nodes.append(node)
        self._by_identity[identity] = node
        self.slots.update((slot.name, slot) for slot in node.outputs)
        for slot in node.operands():
            slot.readers.append(node)
        return node

    def _remove_last(self) -> None:
        node = self.nodes.pop()
        self._by_identity.popitem()
        for slot in node.outputs:
            del self.slots[slot.name]
        for slot in node.operands():
            slot.readers.pop()


def _form_of(variable: Slot) -> TensorInfo:
    if variable.node.op != VARIABLE or variable.info is None:
        raise BadInput(f"{variable.name} is no variable, so it can't be set. Insert it as one.")
    return variable.info


def _checked_name(name: str | None) -> str | None:
    if name is not None and (not isinstance(name, str) or not name or ":" in name):
        raise BadInput(f"{name!r} can't be a name. Give text that has no colon.")
    return name
