"""Predicts the resident memory of runs in onnxruntime, by doing what its allocators do.

Three layers lie between a tensor and a page of memory, and each is modelled here as of
onnxruntime 1.32:

1. The *execution plan* decides, when the model loads, which tensors share a buffer. A dead buffer
   goes to the next tensor that is known to have its shape, and stays allocated until then.
2. The *memory pattern* is recorded in a graph's first run. Later runs take one block for all of the
   graph's buffers, at the recorded offsets. A buffer that has changed size stays out of the block.
3. The *arena* serves both from regions that double in size, and never gives one back. So what is
   resident is every byte that any run has written.

One thing can't be known. Of two free regions of equal size the arena takes the lower, and malloc
decides which that is. Where it matters, two processes that load the same file differ too.
"""

from bisect import insort
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

from lowtide.targets.onnxruntime.optimized import Graph, Kernel, Schedule, Tensor

_RUNS = 3

_KERNEL_CODE_BYTES = 600 << 10
"""Measured: the pages of the library that a first run reads in."""
_RUN_NODE_BYTES = 320
"""Measured: what a run keeps on the heap for each node, to describe its tensors."""
_LOADED_ENTRY_BYTES = 3500
"""Measured: what a session keeps for each node, and for each copy of a body's weight."""

_SESSION_BYTES = 2 << 20
_PACKINGS_AT_ONCE = 2
_MOST_HEAP_BLOCK_BYTES = 32 << 20
"""A packed copy is freed at once. malloc keeps the pages of one up to this size, as a hole."""
_HOLES = 0.65
"""Measured: free heap for each byte of the weights that optimizers make, from their own copies."""

_PAGE_BYTES = 1 << 12
_PATTERN_ALIGNMENT_BYTES = 64
_CHUNK_ALIGNMENT_BYTES = 256
_FIRST_REGION_BYTES = 1 << 20
_MOST_WASTED_BYTES = 128 << 20
_BYTES_PER_HANDLE_BYTE = 32
"""A region comes with a table of 8 bytes for each 256 of its own, which is written at once."""


def resident_bytes(graph: Graph, stream: Iterable[Graph] = (), steps: Sequence[Graph] = ()) -> int:
    """What three runs add to a process that has loaded the graph, after two at each other size.

    In between come a decoder's `steps`, each while the outputs of the run before are still held.
    """
    arena = _Arena()
    for size_bytes in graph.arena_weight_bytes:
        arena.write(size_bytes)
    before_bytes, executor = arena.written_bytes, _Executor(arena)
    for each in (twice for other in stream for twice in (other, other)):
        executor.run(each.main)
    executor.decode([each.main for each in (graph, *steps)] if steps else ())
    for _ in range(_RUNS):
        executor.run(graph.main)
    overhead_bytes = _KERNEL_CODE_BYTES + graph.node_count * _RUN_NODE_BYTES
    return arena.written_bytes - before_bytes + overhead_bytes


def loaded_bytes(graph: Graph) -> int:
    """What loading the graph adds to a process, less an amount that is the same for all graphs."""
    return graph.weight_bytes + (graph.node_count + graph.nested_weight_count) * _LOADED_ENTRY_BYTES


def mapped_load_bytes(graph: Graph, *, is_prepacked: bool) -> tuple[int, int]:
    """With mapped weights: the private memory that a session holds, and its peak while loading."""
    held_bytes = _SESSION_BYTES + graph.node_count * _LOADED_ENTRY_BYTES
    held_bytes += graph.made_weight_bytes + graph.unsaved_packed_bytes
    if not is_prepacked:
        held_bytes += sum(graph.packed_bytes)
    passing_bytes = _PACKINGS_AT_ONCE * max(graph.packed_bytes, default=0) * is_prepacked
    passing_bytes = min(passing_bytes, max(graph.packed_bytes, default=0) + _MOST_HEAP_BLOCK_BYTES)
    hole_bytes = max(int(_HOLES * graph.made_weight_bytes), graph.inner_weight_bytes)
    return held_bytes, held_bytes + max(passing_bytes, hole_bytes)


@dataclass
class _Step:
    """A buffer goes by the first tensor that it holds."""

    kernel: Kernel
    allocates: list[Tensor] = field(default_factory=list)
    frees: list[Tensor] = field(default_factory=list)


def _execution_plan(schedule: Schedule) -> list[_Step]:
    """Inputs, weights and captured values have no buffer here. One that is never read is kept."""
    readers = Counter(tensor for kernel in schedule.kernels for tensor in kernel.reads)
    buffers: dict[Tensor, Tensor] = {}
    pending: Counter[Tensor] = Counter()
    dead: defaultdict[Hashable, list[Tensor]] = defaultdict(list)
    last_readers: dict[Tensor, _Step] = {}

    def buffer_for(tensor: Tensor, kernel: Kernel) -> Tensor | None:
        if tensor in schedule.outputs:
            return tensor
        if kernel.is_view:
            return buffers.get(kernel.reads[0])
        if (form := tensor.static_form) is None:
            return tensor
        source = kernel.overwrites if tensor is kernel.outputs[0] else None
        if source in buffers and source.static_form == form and pending[buffers[source]] == 1:
            return buffers[source]
        return dead[form].pop() if dead[form] else tensor

    steps = list(map(_Step, schedule.kernels))
    for step in steps:
        kernel = step.kernel
        for tensor in kernel.outputs:
            if buffer := buffer_for(tensor, kernel):
                buffers[tensor] = buffer
                pending[buffer] += 1 + readers[tensor] + (tensor in schedule.outputs)
            if buffer is tensor:
                step.allocates.append(tensor)
        last_readers.update((buffers[each], step) for each in kernel.reads if each in buffers)
        for buffer in filter(None, map(buffers.get, (*kernel.reads, *kernel.outputs))):
            pending[buffer] -= 1
            if not pending[buffer]:
                dead[buffer.static_form].append(buffer)
    for buffer, step in last_readers.items():
        if buffer not in schedule.outputs:
            step.frees.append(buffer)
    return steps


_Pattern = Mapping[str, tuple[int, int]]
"""Where each buffer starts and ends in the block."""


def _memory_pattern(schedule: Schedule, steps: Iterable[_Step]) -> _Pattern:
    """Each buffer takes the tightest gap between the live ones, or else goes on top."""
    spans: dict[str, tuple[int, int]] = {}
    live: list[tuple[int, int]] = []
    top = 0
    for step in steps:
        for buffer in (each for each in step.allocates if each not in schedule.outputs):
            size_bytes = _aligned(buffer.size_bytes, _PATTERN_ALIGNMENT_BYTES)
            ends = [0, *(end for _, end in live)]
            gaps = zip(ends, [*(start for start, _ in live), top], strict=True)
            fitting = ((to - at, at) for at, to in gaps if to - at >= size_bytes)
            _, start = min(fitting, default=(0, ends[-1]))
            spans[buffer.name] = start, start + size_bytes
            insort(live, spans[buffer.name])
            top = max(top, start + size_bytes)
        for buffer in step.frees:
            live.remove(spans[buffer.name])
    return spans


class _Executor:
    """Runs graphs, and keeps their plans and patterns from one run to the next."""

    def __init__(self, arena: "_Arena") -> None:
        self._arena = arena
        self._plan = cache(_execution_plan)
        self._patterns: dict[Hashable, _Pattern] = {}

    def run(self, schedule: Schedule, on_output: Callable[[], None] | None = None) -> None:
        """A body writes its outputs straight into those of its node, which `on_output` makes."""
        self._free(self._outputs_of(schedule, on_output))

    def decode(self, schedules: Iterable[Schedule]) -> None:
        present: list[int] = []
        for schedule in schedules:
            past, present = present, self._outputs_of(schedule)
            self._free(past)
        self._free(present)

    def _free(self, addresses: Iterable[int]) -> None:
        for address in addresses:
            self._arena.free(address)

    def _outputs_of(
        self, schedule: Schedule, on_output: Callable[[], None] | None = None
    ) -> list[int]:
        """Runs the schedule, and gives the addresses of the outputs, which the caller frees."""
        arena, steps = self._arena, self._plan(schedule)
        pattern = self._patterns.get(schedule.pattern_key, {})
        block = arena.allocate(max((end for _, end in pattern.values()), default=0))
        held: dict[Tensor, int] = {}

        def allocate(buffers: Iterable[Tensor]) -> None:
            for buffer in buffers:
                start, end = pattern.get(buffer.name, (0, 0))
                if on_output and buffer in schedule.outputs:
                    on_output()
                elif end - start == _aligned(buffer.size_bytes, _PATTERN_ALIGNMENT_BYTES):
                    arena.touch(block + start, buffer.size_bytes)
                else:
                    held[buffer] = arena.write(buffer.size_bytes)

        for step in steps:
            self._execute(step, allocate)
            for buffer in step.frees:
                arena.free(held.pop(buffer, 0))
        outputs = [held.pop(buffer) for buffer in list(held) if buffer in schedule.outputs]
        self._free((block, *held.values()))
        if schedule.pattern_key is not None and not pattern:
            self._patterns[schedule.pattern_key] = _memory_pattern(schedule, steps)
        return outputs

    def _execute(self, step: _Step, allocate: Callable[[Iterable[Tensor]], None]) -> None:
        """Outputs of unknown size are allocated only when a body comes to make them."""
        kernel, outputs = step.kernel, iter(step.allocates)
        if all(each.is_constant_size for body in kernel.trips for each in body.outputs):
            allocate(outputs)
        scratch = list(map(self._arena.write, kernel.scratch_bytes))
        for body in kernel.trips:
            self.run(body, lambda: allocate(outputs))
        allocate(outputs)
        self._free(scratch)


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
        self.touch(address, size_bytes)
        return address

    def touch(self, address: int, size_bytes: int) -> None:
        self._written.add((address, address + size_bytes))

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
