"""A node bound to its kernel and its slots."""

import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.operators import KERNEL_DOMAIN, captured, draws_numbers
from lowtide.graph.onnx.structure import bodies, name_of
from lowtide.runtime.executor.memory import Arena, Slot
from lowtide.runtime.kernels import as_results, kernel_for
from lowtide.runtime.kernels.call import Array, Call, Kernel, Unsupported
from lowtide.runtime.kernels.fused import fused_kernel
from lowtide.runtime.kernels.reference import reference_kernel, require_standard

_MOST_HURRIED_REFERENCE_BYTES = 1 << 14


@dataclass
class Library:
    """Finds each node's kernel, and notes the operators that the reference had to run."""

    model: ir.Model
    seed: int
    function_kernel: Callable[[ir.Node], Kernel]
    is_hurried: bool = False
    """The reference can take minutes over one node, and can't be stopped."""
    fallbacks: set[str] = field(default_factory=set)

    @property
    def opset(self) -> int:
        return self.model.opset_imports.get("", 1)

    def kernel(self, node: ir.Node) -> Kernel:
        if (function := self.model.functions.get(node.op_identifier())) is None:
            require_standard(node)
            found = kernel_for(node)
            return self._reference if found is reference_kernel else found
        if function.domain != KERNEL_DOMAIN:
            return self.function_kernel(node)
        try:
            return fused_kernel(function, self.opset)
        except Unsupported:
            return self.function_kernel(node)

    def fallback(self, node: ir.Node) -> Kernel:
        is_call = node.op_identifier() in self.model.functions
        return self.function_kernel(node) if is_call else self._reference

    def rng(self, node: ir.Node) -> np.random.Generator | None:
        """A stream for each node, so that no schedule changes what a node draws."""
        if not draws_numbers(node):
            return None
        return np.random.default_rng([self.seed, zlib.crc32((node.name or "").encode())])

    def _reference(self, call: Call) -> Sequence[Array]:
        size_bytes = sum(getattr(x, "nbytes", 0) for x in call.inputs)
        if self.is_hurried and size_bytes > _MOST_HURRIED_REFERENCE_BYTES:
            raise TimeoutError(f"{call.node.op_type} has no fast kernel")
        self.fallbacks.add(call.node.op_type)
        return reference_kernel(call)


class Operation:
    """Calling it computes the node."""

    def __init__(self, node: ir.Node, library: Library, arena: Arena) -> None:
        def slot(value: ir.Value | None) -> Slot | None:
            return arena.slots[name_of(value)] if value is not None and value.name else None

        self._arena, self._library, self._kernel = arena, library, library.kernel(node)
        self._inputs = [slot(v) for v in (*node.inputs, *(captured(node) if bodies(node) else ()))]
        self._outputs = [slot(value) for value in node.outputs]
        for index, value in enumerate(node.outputs):
            made = self._outputs[index]
            if made and made.home is None and not (value.uses() or value.is_graph_output()):
                self._outputs[index] = None  # It has no place, and nobody would miss it.
        self._overwritten = [
            arena.slots[each.place.source or ""]
            for each in self._outputs
            if each and each.place.sharing == "in_place"
        ]
        constants = {i for i, s in enumerate(self._inputs) if s and s.place.storage == "constant"}
        constants -= {i for i in constants if (s := self._inputs[i]) and s.place.sharing}
        self._call = Call(
            arena.xp, node, library.opset, (), (), arena.scratch, constants, library.rng(node)
        )

    def __call__(self) -> None:
        call = self._call
        call.space.clear()
        call.inputs = [slot and slot.value for slot in self._inputs]
        is_safe = not self._overwritten or self._can_overwrite()
        call.outputs = [slot and slot.home for slot in self._outputs] if is_safe else ()
        for slot, result in zip(self._outputs, as_results(self._results()), strict=False):
            if slot is None:
                continue
            if result is slot.home or slot.place.sharing == "view":
                slot.value = result
            else:
                slot.store(result)
        call.inputs = ()
        if call.space.peak_bytes:
            self._arena.note_scratch(call.node.name)

    def _results(self) -> Array | Sequence[Array]:
        try:
            return self._kernel(self._call)
        except Unsupported:
            if (fallback := self._call.memo.get(Unsupported)) is None:
                fallback = self._call.memo[Unsupported] = self._library.fallback(self._call.node)
            return fallback(self._call)

    def _can_overwrite(self) -> bool:
        """An input that is smaller than planned may now broadcast, and be read more than once."""
        if all(source.value.nbytes == source.place.size for source in self._overwritten):
            return True
        shapes = (x.shape for x in self._call.inputs if x is not None)
        elements = math.prod(np.broadcast_shapes(*shapes))
        return all(source.value.size == elements for source in self._overwritten)
