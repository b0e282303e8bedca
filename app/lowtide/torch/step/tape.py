"""Records which parts make up a training step, as they run.

A backend is never told where a step starts, but autograd knows. A run belongs to the step for as
long as autograd's graph refers to it, and the step ends with a backward pass. So a graph that runs
twice counts twice, and a forward pass whose results were thrown away does not count.
"""

import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, UntypedStorage, nn
from torch.autograd.graph import Node

from lowtide.torch.footprint import Footprint, Usage
from lowtide.torch.operators import tensors_in
from lowtide.torch.private import (
    TracingContext,
    after_backward,
    gradient_bytes,
    saved_tensors,
    uncompiled,
    view_base,
)
from lowtide.torch.step.parts import Part, Run, Step


@dataclass(eq=False)
class _Entry:
    """A run in the step that is under way."""

    part: Part
    gradients: dict[Hashable, "_Gradient"]
    """Those that its backward pass computes, by the tensor that each belongs to."""
    storages: weakref.WeakSet[UntypedStorage] = field(default_factory=weakref.WeakSet)
    """What it made, of the tensors that other parts or the caller may refer to."""
    is_reached: bool = False


@dataclass(frozen=True, eq=False)
class _Mark:
    """Stands for the node of autograd's that keeps it, whose own Python object is transient."""

    entry: _Entry


@dataclass(frozen=True)
class _Gradient:
    size_bytes: int
    reader: _Entry | None
    """The run whose backward pass takes it over. None for a leaf's, which stays."""


class Tape:
    def __init__(self, on_step: Callable[[Step], None]) -> None:
        self._on_step = on_step
        self._references: list[weakref.ref[_Entry]] = []

    @property
    def parts(self) -> list[Part]:
        """Those that have run forward and wait for their backward pass."""
        return [entry.part for entry in self._entries() if not entry.is_reached]

    def run(self, part: Part, compiled: Callable[..., Any], *arguments: Any) -> Any:
        if (
            TracingContext.try_get()
        ):  # DistributedDataParallel's splitter tries each graph on fakes.
            return compiled(*arguments)
        inputs = [each for each in arguments if isinstance(each, Tensor) and each.requires_grad]
        if self.parts or not (part.origin and part.origin.is_whole):
            self.note_uncompiled(inputs)
        given = {each.grad_fn for each in inputs}
        entry = _Entry(part, dict(map(self._gradient_of, inputs)))
        results, part.has_run = compiled(*arguments), True
        outputs = tensors_in(results)
        entry.storages |= set(_storages(outputs)).difference(_storages(arguments))
        # Changing a view in place discards its node, but not its base's.
        nodes = {each.grad_fn for each in (*outputs, *map(view_base, outputs))} - given
        self._append(entry, [node for node in nodes if node])
        return results

    def note_uncompiled(self, tensors: Sequence[Tensor]) -> None:
        """Adds a run for the operators that made `tensors` outside any graph, if there are some.

        What they saved is exact. Their scratch space is a guess: the largest tensor once more in
        the forward pass, and twice more in the backward pass.
        """
        made = [each for each in tensors if each.grad_fn and not self._mark_of(each.grad_fn)]
        nodes, gradients = self._walk(each.grad_fn for each in made)
        saved = [each for node in nodes for each in saved_tensors(node)]
        storages = set(_storages(each for each in (*made, *saved) if not _is_weight(each)))
        storages.difference_update(*(entry.storages for entry in self._entries()))
        sizes = [storage.nbytes() for storage in storages]
        held, largest = sum(sizes), max(sizes, default=0)
        computed = sum(gradient.size_bytes for gradient in gradients.values())
        footprint = Footprint(held + largest, held, held + max(2 * largest, computed + largest))
        part = Part(Usage(footprint, footprint))
        self._append(_Entry(part, gradients, weakref.WeakSet(storages)), nodes)

    def _walk(self, roots: Iterable[Node | None]) -> tuple[set[Node], dict[Hashable, _Gradient]]:
        """The nodes from `roots` back to leaves and earlier runs, and the gradients for those."""
        nodes: set[Node] = set()
        gradients: dict[Hashable, _Gradient] = {}
        pending = [root for root in roots if root]
        while pending:
            if (node := pending.pop()) in nodes:
                continue
            nodes.add(node)
            for source, index in node.next_functions:
                if (leaf := getattr(source, "variable", None)) is not None:
                    gradients.update([self._gradient_of(leaf)])
                elif source and (mark := self._mark_of(source)):
                    gradients[mark, index] = _Gradient(gradient_bytes(source, index), mark.entry)
                elif source:
                    pending.append(source)
        return nodes, gradients

    def _gradient_of(self, tensor: Tensor) -> tuple[Hashable, _Gradient]:
        size_bytes = tensor.numel() * tensor.element_size()
        if tensor.grad_fn and (mark := self._mark_of(tensor.grad_fn)):
            return (mark, tensor.output_nr), _Gradient(size_bytes, mark.entry)
        return id(tensor), _Gradient(size_bytes, None)

    def _mark_of(self, node: Node) -> _Mark | None:
        metadata: Any = node.metadata  # Declared as a method, but a property of every real node.
        mark: _Mark | None = metadata.get(id(self))
        return mark

    def _append(self, entry: _Entry, nodes: Iterable[Node]) -> None:
        for node in nodes:
            metadata: Any = node.metadata
            metadata[id(self)] = _Mark(entry)
            node.register_prehook(partial(self._reach, entry))
        self._references = [*map(weakref.ref, self._entries()), weakref.ref(entry)]

    def _entries(self) -> list[_Entry]:
        return [entry for reference in self._references if (entry := reference())]

    @uncompiled  # `backward()` may be called inside a compiled function.
    def _reach(self, entry: _Entry, _: object) -> None:
        if not entry.is_reached:
            entry.is_reached = True
            after_backward(self._finish)

    @uncompiled
    def _finish(self) -> None:
        entries = self._entries()
        if any(entry.is_reached for entry in entries):
            self._references = [weakref.ref(entry) for entry in entries if not entry.is_reached]
            parts = (entry.part for entry in entries)
            self._on_step(Step(tuple(map(Run, parts, _left_bytes(entries)))))


def _left_bytes(entries: Sequence[_Entry]) -> Iterator[int]:
    """For each entry, what the later ones have left when its backward pass runs.

    A gradient lasts from the last run that computes it until its reader. Of the outputs, those that
    outlived the backward pass are the caller's.
    """
    positions = {entry: position for position, entry in enumerate(entries)}
    last = {key: (entry, each) for entry in entries for key, each in entry.gradients.items()}
    kept = (
        (entry, _Gradient(storage.nbytes(), None))
        for entry in entries
        for storage in entry.storages
    )
    changes = [0] * len(entries)
    for entry, each in (*last.values(), *kept):
        changes[positions[each.reader] + 1 if each.reader in positions else 0] += each.size_bytes
        changes[positions[entry]] -= each.size_bytes
    return accumulate(changes)


def _storages(values: Iterable[object]) -> Iterator[UntypedStorage]:
    """A sparse tensor has none, and a subclass may keep its data elsewhere."""
    plain = (each for each in values if type(each) in (Tensor, nn.Parameter))
    return (each.untyped_storage() for each in tensors_in([*plain]) if each.layout is torch.strided)


def _is_weight(tensor: Tensor) -> bool:
    return isinstance(view_base(tensor), nn.Parameter)
