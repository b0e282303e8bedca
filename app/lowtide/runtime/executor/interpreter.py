"""Runs a plan's steps. Each is bound once, to its kernel and to its bytes in the arena."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from lowtide.contract.errors import BadInput, LowtideError
from lowtide.graph.layout import Step
from lowtide.graph.onnx.calls import expanded
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.interface import is_sequence
from lowtide.graph.onnx.operators import constant_values, is_branch, reads
from lowtide.graph.onnx.structure import bodies, defaulted_inputs, graphs_within, name_of
from lowtide.graph.onnx.tensor_info import ShapeEnv
from lowtide.graph.plans import InvalidPlan, Plan
from lowtide.runtime.devices import is_gpu_failure, to_device
from lowtide.runtime.executor.control_flow import Action, Branches, Trips
from lowtide.runtime.executor.memory import POISON, Arena, Memory, Slot, allocated
from lowtide.runtime.executor.operators import Library, Operation
from lowtide.runtime.executor.planner import planned
from lowtide.runtime.kernels.call import Array, Call, Kernel
from lowtide.solvers.effort import NEVER, Deadline


class Executor:
    """A model, ready to run any number of times.

    `device` is what `devices.start` gives. With `check`, bytes are poisoned as they are freed.
    Past `deadline`, a run raises TimeoutError. A function's executor is lent its `memory`; any
    other allocates its own. `observer` is shown each value that a node makes, with its name.
    """

    def __init__(
        self,
        model: OnnxModel,
        plan: Plan,
        env: ShapeEnv,
        *,
        device: Future[Any] | None = None,
        check: bool = False,
        seed: int = 0,
        deadline: Deadline = NEVER,
        memory: Memory | None = None,
        observer: Callable[[str, Any], None] | None = None,
    ) -> None:
        if plan.layout is None:
            raise InvalidPlan("The plan does not say where the model's values live.")
        self._model, self._env, self._steps = model, env, plan.layout.steps
        self._device, self._check, self._deadline = device, check, deadline
        self._observer = observer
        self._nodes = {n.name: n for graph in graphs_within(model.ir.graph) for n in graph}
        self._library = Library(model.ir, seed, self._function_kernel)
        self._controls: dict[ir.Node, Branches | Trips] = {}
        self._callees: list[Executor] = []
        self._rooms = {step.node: step.scratch for step in self._steps if step.scratch}
        xp = device.result() if device else np
        self._arena = Arena(xp, memory or allocated(xp, plan.arena_bytes), plan, plan.layout)
        self._defaults = {
            name_of(value): to_device(xp, value.const_value.numpy())
            for value in defaulted_inputs(model.ir)
            if value.const_value is not None
        }
        self._actions = [self._bind(step) for step in self._steps]
        last = _last_steps(model.ir.graph, [self._nodes[step.node] for step in self._steps])
        self._dying = _dying_slots(self._arena, last, len(self._steps))
        with np.errstate(all="ignore"):
            _fold_constants(model.ir, self._arena, last, self._fold)

    @property
    def outside(self) -> dict[str, int]:
        """The most bytes that each value has taken outside the arena."""
        inner = {name: size for callee in self._callees for name, size in callee.outside.items()}
        return inner | self._arena.outside

    @property
    def scratch_bytes(self) -> int:
        """The kernels' working space, which was allocated with the arena."""
        return self._arena.scratch.size_bytes

    @property
    def scratch_peak_bytes(self) -> int:
        """The most of it that a step has used."""
        inner = (callee.scratch_peak_bytes for callee in self._callees)
        return max([self._arena.scratch_peak_bytes, *inner])

    @property
    def fallbacks(self) -> set[str]:
        """The operators that have run without a kernel of their own."""
        return self._library.fallbacks.union(*(callee.fallbacks for callee in self._callees))

    def run(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """The outputs where they lie, on the device. The next run writes over them.

        An input that `feeds` leaves out has its default.
        """
        arena, model = self._arena, self._model.ir
        for value in model.graph.inputs:
            name = name_of(value)
            fed = to_device(arena.xp, feeds[name]) if name in feeds else self._defaults[name]
            if is_sequence(value) and hasattr(fed, "shape"):
                fed = [fed[at, ...] for at in range(len(fed))]
            arena.slots[name].value = fed
        if self._check:
            arena.bytes.fill(POISON)
            arena.scratch.block.fill(POISON)
        with np.errstate(all="ignore"):
            self._take_steps()
        outputs = {name: arena.slots[name].value for name in map(name_of, model.graph.outputs)}
        for slot in self._dying[-1]:
            slot.value = None
        return outputs

    def _take_steps(self) -> None:
        actions, dying, end = self._actions, self._dying, len(self._actions)
        is_watched = self._check or self._observer or self._deadline is not NEVER
        at = 0
        with _errors_at(self._arena.xp, lambda: self._nodes[self._steps[at].node]):
            while at < end:
                for slot in dying[at]:
                    slot.value = None
                jump = actions[at]()
                following = at + 1 if jump is None else jump
                if is_watched:
                    self._watch(at, following)
                at = following

    def _watch(self, step: int, following: int) -> None:
        if self._deadline.has_passed:
            raise TimeoutError("it takes too long")
        self._show(self._nodes[self._steps[step].node])
        if self._check:
            self._arena.poison_scratch()
            # A buffer that lasts to the end is live at the last step.
            self._arena.poison_freed(step, min(following, len(self._steps) - 1))

    def _show(self, node: ir.Node) -> None:
        if self._observer:
            given = (value for body in bodies(node) for value in body.inputs)
            for name in filter(None, map(name_of, (*node.outputs, *given))):
                self._observer(name, self._arena.slots[name].value)

    def _bind(self, step: Step) -> Action:
        node, arena = self._nodes[step.node], self._arena
        if step.kind == "run":
            return Operation(node, self._library, arena)
        if node not in self._controls:
            control = Branches(node, arena) if is_branch(node) else Trips(node, arena, self._env)
            self._controls[node] = control
        return self._controls[node].bind(step)

    def _fold(self, node: ir.Node) -> None:
        with _errors_at(self._arena.xp, lambda: node):
            Operation(node, self._library, self._arena)()
        self._show(node)

    def _function_kernel(self, node: ir.Node) -> Kernel:
        room = self._arena.buffer(self._rooms.get(node.name or ""))
        callee = self._callee(node, room)
        self._callees.append(callee)
        names = [name_of(value) if value else "" for value in node.inputs]

        def kernel(call: Call) -> Sequence[Array]:
            if room is not None:  # A call that has none is elementwise, and may be in place.
                homes = zip(node.outputs, call.outputs, strict=False)
                callee._write_results_to([home for value, home in homes if value.name])
            results = iter(callee.run(dict(zip(names, call.inputs, strict=False))).values())
            return [next(results) if value.name else None for value in node.outputs]

        return kernel

    def _callee(self, node: ir.Node, room: Array | None) -> "Executor":
        """The function's values are planned inside `room`, the buffer that its step was given."""
        if (body := expanded(self._model, node, self._argument_infos(node))) is None:
            raise BadInput(
                f"Node {node.name} calls the function {node.op_type}, which can't be expanded. "
                "Export the model without local functions."
            )
        returned = body.model.ir.graph.outputs
        inner = {value: info for value, info in body.env.items() if value not in returned}
        env = {} if room is None else inner
        return Executor(
            body.model,
            planned(body.model, env),
            env,
            memory=Memory(self._arena.bytes[:0] if room is None else room, self._arena.scratch),
            device=self._device,
            seed=self._library.seed + len(self._callees) + 1,
            deadline=self._deadline,
        )

    def _argument_infos(self, node: ir.Node) -> ShapeEnv:
        """Only a constant keeps its contents: any other's may differ from one run to the next."""
        env = {value: self._env[value] for value in reads(node) if value in self._env}
        varying = (v for v in env if not self._arena.is_constant(name_of(v)))
        return env | {value: replace(env[value], data=None) for value in varying}

    def _write_results_to(self, homes: Sequence[Array | None]) -> None:
        for value, home in zip(self._model.ir.graph.outputs, homes, strict=False):
            if (slot := self._arena.slots[name_of(value)]).place.storage == "dynamic":
                slot.home = home


@contextmanager
def _errors_at(xp: Any, node: Callable[[], ir.Node]) -> Iterator[None]:
    """Turns an error into a BadInput that names the node. numpy raises every kind for bad input."""
    try:
        yield
    except (LowtideError, TimeoutError):
        raise
    except Exception as error:
        if xp is not np and is_gpu_failure(error):
            raise
        cause = str(error).rstrip(".") or type(error).__name__
        raise BadInput(
            f"Node {node().name} ({node().op_type}) can't run on these inputs: {cause}. "
            "Check that their sizes and values suit the model."
        ) from error


def _last_steps(graph: ir.Graph, node_at_step: Sequence[ir.Node]) -> dict[str, int]:
    """When a run drops each value, which frees those that lie outside the arena.

    What a body captures lasts to its node's last step, which no jump skips. This is coarser than
    the planner's liveness, and independent of it, so that a run can show a plan to be wrong.
    """
    last: dict[str, int] = {}
    for at, node in enumerate(node_at_step):
        borders = (value for body in bodies(node) for value in (*body.inputs, *body.outputs))
        last |= dict.fromkeys(map(name_of, (*reads(node), *node.outputs, *borders)), at)
    return last | dict.fromkeys(map(name_of, graph.outputs), len(node_at_step) - 1)


def _dying_slots(arena: Arena, last: Mapping[str, int], step_count: int) -> list[list[Slot]]:
    """The slots to empty ahead of each step, and then those to empty after the run."""
    dying: list[list[Slot]] = [[] for _ in range(step_count + 1)]
    for name, at in last.items():
        if name in arena.slots and not arena.is_constant(name):
            dying[at + 1].append(arena.slots[name])
    return dying


def _fold_constants(
    model: ir.Model, arena: Arena, wanted: Iterable[str], compute: Callable[[ir.Node], None]
) -> None:
    """Fill the slots of the wanted constants. Those on the way go after their last reader."""
    constants = constant_values(model)
    nodes = [node for graph in graphs_within(model.graph) for node in graph]
    readers = Counter(set(wanted))
    needed = []
    for node in reversed(nodes):
        if any(value in constants and readers[name_of(value)] for value in node.outputs):
            needed.append(node)
            readers.update(_inputs(node))
    for value in constants:
        if value.const_value is not None and readers[name_of(value)]:
            arena.slots[name_of(value)].value = to_device(arena.xp, value.const_value.numpy())
    for node in reversed(needed):
        compute(node)
        for name in _inputs(node):
            readers[name] -= 1
            if not readers[name]:
                arena.slots[name].value = None
    arena.outside.clear()
    arena.scratch_peak_bytes = 0


def _inputs(node: ir.Node) -> list[str]:
    return [name_of(value) for value in node.inputs if value is not None]
