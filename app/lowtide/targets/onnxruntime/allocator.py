"""Predicts the resident memory of runs in onnxruntime, by doing what its allocators do.

Three layers lie between a tensor and a page of memory, and each is modelled here as of
onnxruntime 1.32:

1. The *execution plan* decides, when the model loads, which tensors share a buffer. A dead buffer
   goes to the next tensor that is known to have its shape, and stays allocated until then.
2. The *memory pattern* is recorded in a graph's first run. Later runs take one block for all of the
   graph's buffers, at the recorded offsets.
3. The *arena* serves both from regions that double in size, and never gives one back. So what is
   resident is every byte that any run has written.
"""

from bisect import insort
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from lowtide.targets.onnxruntime.optimized import Graph, Kernel, Tensor

_RUNS = 3
_TRIPS = 3
"""Of each loop: one that records the pattern, one that takes the block, and one that repeats."""

_PAGE_BYTES = 1 << 12
_PATTERN_ALIGNMENT_BYTES = 64
_CHUNK_ALIGNMENT_BYTES = 256
_FIRST_REGION_BYTES = 1 << 20
_MOST_WASTED_BYTES = 128 << 20
_BYTES_PER_HANDLE_BYTE = 32
"""A region comes with a table of 8 bytes for each 256 of its own, which is written at once."""


def resident_bytes(graph: Graph) -> int:
    """What three runs add to a process that has loaded the graph."""
    arena = _Arena()
    frame = _Frame(graph, arena)
    for _ in range(_RUNS):
        for address in frame.run():
            arena.free(address)
    return arena.written_bytes


def loaded_bytes(graph: Graph) -> int:
    """What loading the graph adds to a process, less an amount that is the same for all."""
    return graph.weight_bytes


@dataclass(eq=False)
class _Buffer:
    size_bytes: int
    is_output: bool


@dataclass
class _Step:
    kernel: Kernel
    allocates: list[_Buffer] = field(default_factory=list)
    frees: list[_Buffer] = field(default_factory=list)


def _execution_plan(graph: Graph) -> list[_Step]:
    """The graph's inputs, weights and captured values have no buffer of its own."""
    readers = Counter(tensor for kernel in graph.kernels for tensor in kernel.reads)
    buffers: dict[Tensor, _Buffer] = {}
    pending: Counter[_Buffer] = Counter()
    dead: list[tuple[object, _Buffer]] = []
    last_steps: dict[_Buffer, _Step] = {}

    def reused(kernel: Kernel, tensor: Tensor) -> _Buffer | None:
        source = kernel.overwrites if tensor is kernel.outputs[0] else None
        if tensor.static_form is None:
            return None
        is_last = source in buffers and pending[buffers[source]] == 1
        if source and is_last and source.static_form == tensor.static_form:
            return buffers[source]
        alike = (at for at in reversed(range(len(dead))) if dead[at][0] == tensor.static_form)
        return None if (at := next(alike, None)) is None else dead.pop(at)[1]

    steps = list(map(_Step, graph.kernels))
    owners: dict[_Buffer, Tensor] = {}
    for step in steps:
        kernel = step.kernel
        for tensor in kernel.outputs:
            is_output = tensor in graph.outputs
            if kernel.is_view and not is_output:
                buffer = buffers.get(kernel.reads[0])
            elif is_output or not (buffer := reused(kernel, tensor)):
                step.allocates.append(buffer := _Buffer(tensor.size_bytes, is_output))
                owners[buffer] = tensor
            if buffer:
                buffers[tensor] = buffer
                pending[buffer] += 1 + readers[tensor] + is_output
        for buffer in filter(None, map(buffers.get, (*kernel.reads, *kernel.outputs))):
            last_steps[buffer] = step
            pending[buffer] -= 1
            if not pending[buffer]:
                dead.append((owners[buffer].static_form, buffer))
    for buffer, step in last_steps.items():
        if not buffer.is_output:
            step.frees.append(buffer)
    return steps


def _memory_pattern(steps: Iterable[_Step]) -> dict[_Buffer, int]:
    """Each buffer takes the tightest gap between the live ones, or else goes on top."""
    offsets: dict[_Buffer, int] = {}
    live: list[tuple[int, int]] = []

    def span(buffer: _Buffer) -> tuple[int, int]:
        size_bytes = _aligned(buffer.size_bytes, _PATTERN_ALIGNMENT_BYTES)
        return offsets[buffer], offsets[buffer] + size_bytes

    top = 0
    for step in steps:
        for buffer in (each for each in step.allocates if not each.is_output):
            ends = [0, *(end for _, end in live)]
            gaps = zip(ends, [*(start for start, _ in live), top], strict=True)
            fitting = ((to - at, at) for at, to in gaps if to - at >= buffer.size_bytes)
            offsets[buffer] = min(fitting, default=(0, ends[-1]))[1]
            insort(live, span(buffer))
            top = max(top, span(buffer)[1])
        for buffer in step.frees:
            live.remove(span(buffer))
    return offsets


class _Frame:
    """Runs one graph any number of times."""

    def __init__(self, graph: Graph, arena: "_Arena") -> None:
        self._arena, self._has_pattern = arena, graph.has_pattern
        self._steps = _execution_plan(graph)
        self._bodies = {
            kernel: _Frame(kernel.body, arena) for kernel in graph.kernels if kernel.body
        }
        self._pattern: dict[_Buffer, int] = {}

    def run(self, on_output: Callable[[], None] | None = None) -> list[int]:
        """The addresses of the outputs. A body writes into its node's, which `on_output` makes."""
        arena, pattern = self._arena, self._pattern
        block_bytes = max((at + each.size_bytes for each, at in pattern.items()), default=0)
        block = arena.write(block_bytes)
        held: dict[_Buffer, int] = {}

        def allocate(buffers: Iterable[_Buffer]) -> None:
            for buffer in buffers:
                if buffer.is_output and on_output:
                    on_output()
                elif buffer not in pattern:
                    held[buffer] = arena.write(buffer.size_bytes)

        for step in self._steps:
            self._execute(step, allocate)
            for buffer in filter(held.__contains__, step.frees):
                arena.free(held.pop(buffer))
        arena.free(block)
        if self._has_pattern and not pattern:
            self._pattern = _memory_pattern(self._steps)
        return list(held.values())

    def _execute(self, step: _Step, allocate: Callable[[Iterator[_Buffer]], None]) -> None:
        """The outputs of a node with a body are allocated only when the body comes to make them."""
        kernel, outputs = step.kernel, iter(step.allocates)
        if kernel.body is None:
            allocate(outputs)
        scratch = self._arena.write(kernel.scratch_bytes)
        for _ in range(min(kernel.trips, _TRIPS) if kernel.body else 0):
            self._bodies[kernel].run(lambda: allocate(outputs))
        allocate(outputs)
        self._arena.free(scratch)


class _Arena:
    """Best fit with coalescing. A chunk is split only if at least half of it would be wasted."""

    def __init__(self) -> None:
        self._free: dict[int, int] = {}
        self._taken: dict[int, int] = {}
        self._written: set[tuple[int, int]] = set()
        self._lowest, self._region_bytes = 0, _FIRST_REGION_BYTES

    @property
    def written_bytes(self) -> int:
        total, reached = -self._lowest // _BYTES_PER_HANDLE_BYTE, self._lowest
        for start, end in sorted(self._written):
            total += max(0, end - max(start, reached))
            reached = max(reached, end)
        return total

    def write(self, size_bytes: int) -> int:
        address = self.allocate(size_bytes)
        self._written.add((address, address + size_bytes))
        return address

    def allocate(self, size_bytes: int) -> int:
        """An address, which is 0 for no bytes."""
        if not (size_bytes := _aligned(size_bytes, _CHUNK_ALIGNMENT_BYTES)):
            return 0
        fitting = ((size, at) for at, size in self._free.items() if size >= size_bytes)
        chunk_bytes, address = min(fitting, default=None) or self._extend(size_bytes)
        del self._free[address]
        if chunk_bytes - size_bytes >= min(size_bytes, _MOST_WASTED_BYTES):
            self._free[address + size_bytes], chunk_bytes = chunk_bytes - size_bytes, size_bytes
        self._taken[address] = chunk_bytes
        return address

    def free(self, address: int) -> None:
        if not address:
            return
        size_bytes = self._taken.pop(address)
        size_bytes += self._free.pop(address + size_bytes, 0)
        below = next((at for at, size in self._free.items() if at + size == address), address)
        self._free[below] = address - below + size_bytes

    def _extend(self, size_bytes: int) -> tuple[int, int]:
        """Each region is mapped below the last, and their chunks never coalesce."""
        is_outgrown = size_bytes > self._region_bytes
        while size_bytes > self._region_bytes:
            self._region_bytes *= 2
        region_bytes = self._region_bytes
        self._lowest = address = self._lowest - _PAGE_BYTES - region_bytes
        self._free[address] = region_bytes
        self._region_bytes *= 1 if is_outgrown else 2
        return region_bytes, address


def _aligned(size_bytes: int, alignment_bytes: int) -> int:
    return -(-size_bytes // alignment_bytes) * alignment_bytes
