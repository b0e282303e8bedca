"""A node bound to its kernel and its slots."""

import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.operators import KERNEL_DOMAIN, captured, draws_numbers
from lowtide.runtime.devices import is_on_host, to_device, to_host
from lowtide.runtime.executor.memory import Arena, Slot
from lowtide.runtime.kernels import as_results, kernel_for
from lowtide.runtime.kernels.call import Array, Call, Kernel, NeedsHost, Unsupported
from lowtide.runtime.kernels.elementwise import fused_kernel
from lowtide.runtime.kernels.fallback import fallback_kernel


@dataclass
class Library:
    """Finds each node's kernel, and notes the operators that had none."""

    model: ir.Model
    seed: int
    function_kernel: Callable[[ir.Node], Kernel]
    fallbacks: set[str] = field(default_factory=set)

    def opset(self, domain: str = "") -> int:
        return self.model.opset_imports.get(domain, 1)

    def kernel(self, node: ir.Node) -> Kernel:
        if (function := self.model.functions.get(node.op_identifier())) is None:
            found = kernel_for(node, self.opset())
            return self._fall_back if found is fallback_kernel else found
        if function.domain == KERNEL_DOMAIN:
            return fused_kernel(function, self.opset())
        return self.function_kernel(node)

    def fallback(self, node: ir.Node) -> Kernel:
        is_call = node.op_identifier() in self.model.functions
        return self.function_kernel(node) if is_call else self._fall_back

    def rng(self, node: ir.Node) -> np.random.Generator | None:
        """A stream for each node, so that no schedule changes what a node draws."""
        if not draws_numbers(node):
            return None
        return np.random.default_rng([self.seed, zlib.crc32((node.name or "").encode())])

    def _fall_back(self, call: Call) -> Sequence[Array]:
        self.fallbacks.add(call.node.op_type)
        return fallback_kernel(call)


class Operation:
    """Calling it computes the node."""

    def __init__(self, node: ir.Node, library: Library, arena: Arena) -> None:
        self._arena, self._library, self._kernel = arena, library, library.kernel(node)
        self._fallback: Kernel | None = None
        self._host_call: Call | None = None
        read = (*node.inputs, *(captured(node)))
        self._inputs = [_slot(arena, value) for value in read]
        self._outputs = [_result_slot(arena, value) for value in node.outputs]
        self._overwritten = [
            arena.slots[slot.place.source or ""]
            for slot in self._outputs
            if slot and slot.place.sharing == "in_place"
        ]
        opset = library.opset(node.domain)
        self._call = Call(arena.xp, node, opset, space=arena.scratch, rng=library.rng(node))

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
        call = self._call
        if call.xp is not np and any(map(is_on_host, call.inputs)):
            return self._computed_on_host()
        try:
            return self._computed(call)
        except NeedsHost:
            return self._computed_on_host()

    def _computed(self, call: Call) -> Array | Sequence[Array]:
        try:
            return self._kernel(call)
        except Unsupported:
            self._fallback = self._fallback or self._library.fallback(call.node)
            return self._fallback(call)

    def _computed_on_host(self) -> list[Array]:
        """The same kernel on numpy, with copies of the operands that are on the GPU."""
        call = self._call
        self._library.fallbacks.add(call.node.op_type)
        host = self._host_call = self._host_call or Call(np, call.node, call.opset, rng=call.rng)
        host.space.clear()
        host.inputs = [to_host(x) for x in call.inputs]
        try:
            return [to_device(call.xp, x) for x in as_results(self._computed(host))]
        finally:
            host.inputs = ()

    def _can_overwrite(self) -> bool:
        """An input that is smaller than planned may now broadcast, and be read more than once."""
        if all(source.value.nbytes == source.place.size for source in self._overwritten):
            return True
        shapes = (x.shape for x in self._call.inputs if x is not None)
        elements = math.prod(np.broadcast_shapes(*shapes))
        return all(source.value.size == elements for source in self._overwritten)


def _slot(arena: Arena, value: ir.Value | None) -> Slot | None:
    return arena.slots[value.name] if value is not None and value.name else None


def _result_slot(arena: Arena, value: ir.Value) -> Slot | None:
    """None if the result is left out, or if it has no planned bytes and nothing reads it."""
    slot = _slot(arena, value)
    is_missed = value.uses() or value.is_graph_output()
    return slot if slot and (slot.home is not None or is_missed) else None
