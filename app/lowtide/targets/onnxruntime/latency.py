"""Predicts how much slower a rewrite runs than the reference, without running it whole.

The reference is profiled once, kernel by kernel. A node that a rewrite keeps takes the time that it
took there. Of the new loops, one of each kind is cut out and profiled for a trip or two. Other new
nodes are few, and take their share by the cost model.

All timing is on one thread, where a busy machine hardly disturbs it. Amdahl's law then gives the
time on several: some kernels divide their work among threads, and those that only copy do not.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.control_flow import trips
from lowtide.graph.onnx.costs import (
    FLOPS_PER_SECOND,
    cached_cost,
    cost,
    unpacked_slowdown,
)
from lowtide.graph.onnx.excerpts import excerpt
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.fingerprint import subgraph_hash
from lowtide.graph.onnx.operators import constant_values, is_branch, is_operator, reads
from lowtide.graph.onnx.quantization import Units, as_executed, find_units
from lowtide.graph.onnx.samples import generate_sample
from lowtide.graph.onnx.structure import bodies, name_of
from lowtide.graph.onnx.tensor_info import Feeds, ShapeEnv, TensorInfo
from lowtide.graph.onnx.traits import Trait
from lowtide.passes.onnx_program import OnnxProgram, SizedModel
from lowtide.passes.release import release
from lowtide.runtime.ort.failures import RunFailed
from lowtide.runtime.ort.profiler import KernelTime, Profiler

Wrap = Callable[[OnnxModel], OnnxModel]
_Work = Callable[[ir.Node, ShapeEnv], float]

_DISPATCH_SECONDS = 1e-6
_FORK_SECONDS = 5e-6
"""To hand a kernel's work to the other threads, and wait for them."""
_PARALLEL_SHARE = 0.95

_SERIAL = (
    (Trait.DATA_MOVEMENT.op_types | Trait.SCATTER.op_types | Trait.VIEW.op_types)
    - {"Concat", "Gather"}
) | {"Cast", "ConstantOfShape", "CumSum", "NonZero", "Range", "Shape", "Where"}

_WRAPPING_OVERHEAD = 0.01
"""Within an If, onnxruntime misses a few fusions."""

_MOST_PROFILED_SECONDS = 8.0
_MOST_PROFILED_CALLS = 50_000
_LONG_RUN_SECONDS = 0.5
_LEAST_OWNER_SECONDS = 2e-5
_MANY_TRIPS = 12


class LatencyModel:
    def __init__(
        self, reference: SizedModel, sample: Feeds, profiler: Profiler, threads: int
    ) -> None:
        self._reference, self._sample = reference, sample
        self._profiler, self._threads = profiler, threads
        self._trip_seconds: dict[tuple[str, bool], float | None] = {}

    def modelled_overhead(self, program: OnnxProgram) -> float:
        own, reference = (
            self._seconds(each.analysis(_modelled if self._threads > 1 else _modelled_with_cache))
            for each in (program.sized, self._reference)
        )
        return (own / reference - 1 if reference else 0.0) + _WRAPPING_OVERHEAD * bool(program.wrap)

    def timed_overhead(self, program: OnnxProgram, *, afresh: bool = False) -> float:
        """The modelled one if the rewrite has no loop, or the reference is too slow to profile."""
        if afresh:
            self._trip_seconds.clear()
            vars(self).pop("_profile", None)
        if not program.loops or not (profile := self._profile):
            return self.modelled_overhead(program)
        sized, known = program.sized, self._reference.flat.analysis(_modelled)
        loops = (
            n for n in sized.model.ir.graph if is_operator(n, "Scan") and n.name not in profile
        )
        is_released = bool(program.wrap)
        timed = {n: time for n in loops if (time := self._loop_seconds(sized, n, is_released))}
        rest = list(_kernels(sized, (node for node in sized.model.ir.graph if node not in timed)))
        speed = sum(profile.values()) / self._seconds(known)
        seconds = sum(timed.values()) + sum(
            profile[each.name] if each.name in profile else speed * self._seconds([each])
            for each in rest
        )
        return seconds / sum(profile.values()) - 1 + _WRAPPING_OVERHEAD * bool(program.wrap)

    @cached_property
    def _profile(self) -> dict[str | None, float]:
        """The seconds of each of the reference's nodes. It is empty if there is no profile."""
        flat = self._reference.flat
        if not (kernels := self._profiled(flat, flat.model, self._sample)):
            return {}
        nodes = list(flat.model.ir.graph.all_nodes())
        names = {value.name: node.name for node in nodes for value in node.outputs}
        names |= {node.name: node.name for node in nodes}
        profile, owner = dict.fromkeys(names.values(), 0.0), nodes[0].name
        for kernel in kernels:
            # A fused kernel is named after one of its nodes, or else belongs with the one before.
            own = next((names[stem] for stem in _stems(kernel.name) if stem in names), None)
            profile[own or owner] += self._seconds([kernel])
            owner = own if own and kernel.seconds > _LEAST_OWNER_SECONDS else owner
        return profile

    def _loop_seconds(self, sized: SizedModel, loop: ir.Node, is_released: bool) -> float | None:
        """None for a loop that can't be run alone."""
        if (part := _few_trips(sized, loop)) is None:
            return None
        if (kind := (subgraph_hash(part.model.ir), is_released)) not in self._trip_seconds:
            sample = generate_sample(part.model, part.inputs, 0)
            model = release(part.model) if is_released else part.model
            kernels = self._profiled(part, model, sample)
            *_, scan = part.model.ir.graph
            seconds = self._seconds(kernels) / _trips(part, scan) if kernels else None
            self._trip_seconds[kind] = seconds
        return (seconds := self._trip_seconds[kind]) and seconds * _trips(sized, loop)

    def _profiled(self, sized: SizedModel, model: OnnxModel, sample: Feeds) -> list[KernelTime]:
        """A first run is slower, so there are at least two."""
        modelled = sized.analysis(_modelled)
        seconds, calls = sum(k.seconds for k in modelled), sum(k.calls for k in modelled)
        if not 0 < seconds <= _MOST_PROFILED_SECONDS or calls > _MOST_PROFILED_CALLS:
            return []
        try:
            return self._profiler.kernel_times(model, sample, 3 - (seconds > _LONG_RUN_SECONDS))
        except RunFailed:
            return []

    def _seconds(self, kernels: Iterable[KernelTime]) -> float:
        """On the target's threads."""
        total = 0.0
        for kernel in kernels:
            seconds = kernel.seconds
            if kernel.op not in _SERIAL and self._threads > 1:
                share = 1 - _PARALLEL_SHARE + _PARALLEL_SHARE / self._threads
                seconds = min(seconds, share * seconds + kernel.calls * _FORK_SECONDS)
            total += seconds + kernel.calls * _DISPATCH_SECONDS
        return total


def _modelled(sized: SizedModel) -> list[KernelTime]:
    return list(_kernels(sized, sized.model.ir.graph))


def _modelled_with_cache(sized: SizedModel) -> list[KernelTime]:
    """Small pieces stay in a core's cache, which helps only if that core also reads them."""
    return list(_kernels(sized, sized.model.ir.graph, cached_cost))


def _kernels(
    sized: SizedModel, nodes: Iterable[ir.Node], work: _Work = cost, calls: int = 1
) -> Iterator[KernelTime]:
    """The cost model's times. What is constant is folded while loading, and takes none."""
    constants, absorbed = sized.analysis(_constants), sized.analysis(_units).absorbed
    for node in nodes:
        if inner := bodies(node):
            each_body = [
                list(_kernels(sized, b, work, calls * trips(node, b, sized.env))) for b in inner
            ]
            longest = max(each_body, key=lambda kernels: sum(each.seconds for each in kernels))
            yield from longest if is_branch(node) else (k for body in each_body for k in body)
        elif node not in absorbed and not constants.issuperset(node.outputs):
            flops = work(node, sized.analysis(_executed_env)) * unpacked_slowdown(
                node, constants.__contains__
            )
            yield KernelTime(str(node.name), node.op_type, calls, calls * flops / FLOPS_PER_SECOND)


def _constants(sized: SizedModel) -> set[ir.Value]:
    return constant_values(sized.model.ir)


def _units(sized: SizedModel) -> Units:
    return find_units(sized.model.ir.graph.all_nodes(), sized.analysis(_constants).__contains__)


def _executed_env(sized: SizedModel) -> ShapeEnv:
    """With the types that kernels work in. A CPU has hardly any for fp16."""
    halves = (value for value, info in sized.env.items() if info.dtype == ir.DataType.FLOAT16)
    widened = {value: TensorInfo(ir.DataType.FLOAT, sized.env[value].shape) for value in halves}
    return as_executed({**sized.env, **widened}, sized.analysis(_units))


def _trips(sized: SizedModel, loop: ir.Node) -> int:
    return trips(loop, bodies(loop)[0], sized.env)


def _few_trips(sized: SizedModel, loop: ir.Node) -> SizedModel | None:
    """A chunking loop alone, which makes only its middle trip, or two if they are short."""
    env, constants = sized.env, sized.analysis(_constants)
    given = [value for value in reads(loop) if value not in constants]
    if not all(value in env for value in (*given, *loop.outputs)):
        return None
    inputs = {name_of(value): env[value] for value in given if env[value].data is None}
    known = {name_of(value): env[value] for value in given if env[value].data is not None}
    model = excerpt(sized.model, inputs, [name_of(each) for each in loop.outputs], known)
    *_, scan = model.ir.graph
    assert loop.inputs[-1] is not None
    starts, count = env[loop.inputs[-1]].data, _trips(sized, loop)
    middle = slice(count // 2, count // 2 + 1 + (count >= _MANY_TRIPS))
    few = np.zeros((1, 1), np.int64) if starts is None else starts[middle]
    value = ir.val(f"{scan.name}:starts", const_value=ir.tensor(few))
    model.ir.graph.register_initializer(value)
    scan.replace_input_with(len(scan.inputs) - 1, value)
    for own, result in zip(loop.outputs, scan.outputs, strict=True):
        result.type = ir.TensorType(env[own].dtype)
    return SizedModel(model, inputs)


def _stems(name: str) -> Iterator[str]:
    """The names that a kernel's may have been made from."""
    name = name.removeprefix("fused ").removesuffix("_nchwc")
    while name:
        yield name
        name = name.rpartition("/")[0]
