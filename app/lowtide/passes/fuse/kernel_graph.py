"""A model as a list of kernels. It holds names alone, so a rewrite is cheap to try and to drop."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from lowtide.graph.buffers import BufferList, live_profile
from lowtide.graph.costs import CostGraph, Node, Value
from lowtide.graph.lifetimes import Schedule, buffers_of, listed
from lowtide.graph.onnx.costs import kernel_cost


@dataclass(frozen=True, slots=True)
class Op:
    """Node `origin` of the flat model or a copy of it, with the names that it has in `step`."""

    origin: str
    step: Node
    flops: float


@dataclass(frozen=True)
class Kernel:
    """One step of the plan: elementwise operators that run in tiles, or any one other operator."""

    name: str
    ops: tuple[Op, ...]
    tiled: bool
    sparse: bool = False
    """It gathers rows that end in a sum, and may be repeated like a tiled one."""
    awaits: tuple[str, ...] = ()
    """A value that it does not read, but must not run before."""

    @cached_property
    def made(self) -> tuple[str, ...]:
        return tuple(name for op in self.ops for name in op.step.outputs)

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        made = set(self.made)
        read = (name for op in self.ops for name in op.step.inputs)
        return tuple(dict.fromkeys(name for name in read if name not in made))

    @property
    def is_copyable(self) -> bool:
        return self.tiled or self.sparse

    def slice_for(self, values: Iterable[str]) -> tuple[Op, ...]:
        """The operators that these values depend on, in order."""
        needed = set(values)
        kept = []
        for op in reversed(self.ops):
            if not needed.isdisjoint(op.step.outputs):
                needed.update(op.step.inputs)
                kept.append(op)
        return tuple(reversed(kept))


@dataclass(frozen=True)
class KernelGraph:
    """The kernels are in a runnable order. `values` covers those inside kernels too."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    values: Mapping[str, Value]
    kernels: tuple[Kernel, ...]

    @cached_property
    def graph(self) -> CostGraph:
        """A node for each kernel. A tiled one puts out only what is read outside it."""
        read = {name for kernel in self.kernels for name in kernel.inputs + kernel.awaits}
        read.update(self.outputs)
        nodes = tuple(self.step(kernel, read) for kernel in self.kernels)
        return CostGraph(self.inputs, self.outputs, self.values, nodes)

    @cached_property
    def buffers(self) -> BufferList:
        return buffers_of(self.graph, listed(self.graph))

    @cached_property
    def peak_steps(self) -> tuple[int, list[int]]:
        """The peak in bytes, and the steps that start a stretch at that height."""
        steps, live_bytes = live_profile(self.buffers)
        peak_bytes = int(live_bytes.max(initial=0))
        return peak_bytes, steps[live_bytes == peak_bytes].tolist()

    @property
    def peak_bytes(self) -> int:
        return self.peak_steps[0]

    @cached_property
    def cost(self) -> float:
        return sum(node.cost for node in self.graph.nodes)

    def ordered(self, schedule: Schedule) -> Self:
        by_name = {kernel.name: kernel for kernel in self.kernels}
        return replace(self, kernels=tuple(by_name[name] for name in schedule))

    def pruned(self) -> Self:
        """Without the copyable operators whose results nobody reads."""
        read = set(self.outputs)
        kept = []
        for kernel in reversed(self.kernels):
            ops = kernel.ops
            if kernel.is_copyable:
                ops = kernel.slice_for(read.intersection(kernel.made))
            if ops:
                kept.append(kernel if len(ops) == len(kernel.ops) else replace(kernel, ops=ops))
                read.update(kept[-1].inputs, kernel.awaits)
        return replace(self, kernels=tuple(reversed(kept)))

    def step(self, kernel: Kernel, read: set[str]) -> Node:
        """The kernel as a node, given the values that others read."""
        inputs = tuple(dict.fromkeys(kernel.inputs + kernel.awaits))
        if len(kernel.ops) == 1:
            step = kernel.ops[0].step
            same = (step.name, step.inputs) == (kernel.name, inputs)
            return step if same else replace(step, name=kernel.name, inputs=inputs)
        outputs = tuple(name for name in kernel.made if name in read)
        boundary_bytes = sum(self.size_bytes(name) for name in kernel.inputs + outputs)
        cost = kernel_cost(sum(op.flops for op in kernel.ops), boundary_bytes)
        return Node(kernel.name, "Kernel", inputs, outputs, cost)

    def storage(self, name: str) -> str:
        """The value whose bytes this one uses."""
        while (base := self.values[name].alias_of) is not None:
            name = base
        return name

    def size_bytes(self, name: str) -> int:
        return self.values[self.storage(name)].size_bytes
