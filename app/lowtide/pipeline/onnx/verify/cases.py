"""Looks for the inputs on which a wrong rewrite would show itself.

It first finds small shapes that the reference takes, and then changes one thing at a time: a flag,
an axis, a rank, a size operand or a default. What the reference refuses is left out. The kinds of
change take turns, so that each has had its share if the budget runs out.
"""

import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, cycle, islice, product, zip_longest

import numpy as np

from lowtide.contract.errors import BadInput
from lowtide.contract.wording import listing
from lowtide.graph.onnx.files import OnnxModel, clone_model
from lowtide.graph.onnx.input_roles import Kind, Role, input_roles
from lowtide.graph.onnx.interface import declared_inputs
from lowtide.graph.onnx.operators import is_operator
from lowtide.graph.onnx.samples import refitted, shuffled, vary_sample
from lowtide.graph.onnx.shapes import infer_shapes, unresolved
from lowtide.graph.onnx.sizes import Sizes
from lowtide.graph.onnx.structure import defaulted_inputs, name_of
from lowtide.graph.onnx.tensor_info import Array, Feeds, TensorInfo
from lowtide.passes.onnx_program import SizedModel
from lowtide.pipeline.onnx.verify.conditions import Conditions, find_conditions
from lowtide.pipeline.onnx.verify.runners import Outputs
from lowtide.pipeline.onnx.verify.shapes import DynamicAxes, Lengths
from lowtide.pipeline.onnx.verify.values import (
    are_probabilities,
    branching_values,
    excerpt,
    is_faint,
    is_setting,
    other_values,
    perturbed,
    shifted_values,
)
from lowtide.runtime.ort.failures import RunFailed

Ask = Callable[[Feeds], Outputs | RunFailed]

_Aims = Iterator[Iterable[Feeds]]
"""Each aim is met by the first of its alternatives that the reference takes."""

_MOST_CASES = 64
_MOST_ASKED = 400
_SURE_BRANCHES = 8
"""So many values of flags are tried whatever they cost."""
_MOST_COMBINATIONS = 16

_LEAST_BUDGET_SECONDS = 4.0
_LEAST_BUDGET_BYTES = 256 << 20
_BUDGET_SAMPLES = 3
"""A slow model's cases may take this many times the sample's time, and its answer's bytes."""

_GAINS = (1, 4, 16, 64)
_MOST_RETRIES = 32
_RETRIED_SAMPLES = 2
"""The other contents that are tried for one case may be this many times the sample's bytes."""

_MOST_DEFAULT_BYTES = 64 << 20
_MOST_COMPARED_LENGTH = 1 << 13


@dataclass(frozen=True)
class Case:
    """An input, and the reference's answer."""

    label: str
    feeds: Feeds
    expected: Outputs


def find_cases(model: OnnxModel, sample: Feeds, seed: int, ask: Ask) -> list[Case]:
    """The sample comes first. Raises RunFailed if the reference does not answer it."""
    inputs = _Inputs(model, sample, seed)
    found = _Found(ask, sample, inputs)
    found.first(inputs.second())
    base = _small_input(inputs, found)
    found.first(inputs.at_any(inputs.axes.halved()))
    branches = _branches(inputs, base)
    for alternatives in islice(branches, _SURE_BRANCHES):
        found.first(alternatives)
    lengths = inputs.lengths_of(base)
    others = sorted({length for array in base.values() for length in array.shape})
    for alternatives in _in_turns(
        branches,
        map(inputs.at_any, inputs.axes.alone(lengths)),
        map(inputs.at_any, inputs.axes.broadcasting(lengths, others)),
        _other_ranks(inputs, base),
        _other_defaults(inputs, base, seed),
        _other_settings(base),
    ):
        if found.is_enough:
            break
        found.first(alternatives)
    return found.cases


class _Found:
    """The cases so far. A default that has its own value is not fed, as a caller would not."""

    def __init__(self, ask: Ask, sample: Feeds, inputs: "_Inputs") -> None:
        if isinstance(answer := ask(sample), RunFailed):
            raise answer
        self.cases = [Case("the sample", sample, answer)]
        self._ask, self._inputs = ask, inputs
        self._taken: dict[object, Feeds | None] = {_digest(sample): sample}
        self._probabilities = [name for name, each in answer.items() if are_probabilities(each)]
        self._seconds: list[float] = []

    def first(self, alternatives: Iterable[Feeds]) -> Feeds | None:
        return next((each for each in map(self._take, alternatives) if each is not None), None)

    @property
    def is_enough(self) -> bool:
        """The first run that is timed is as large as the sample, and has no model to load."""
        sizes = [_nbytes(case.expected) for case in self.cases]
        most_seconds = max(_LEAST_BUDGET_SECONDS, _BUDGET_SAMPLES * sum(self._seconds[:1]))
        return (
            len(self.cases) >= _MOST_CASES
            or len(self._taken) >= _MOST_ASKED
            or sum(self._seconds) > most_seconds
            or sum(sizes) > max(_LEAST_BUDGET_BYTES, _BUDGET_SAMPLES * sizes[0])
        )

    def _take(self, given: Feeds) -> Feeds | None:
        """The input, or the one that was taken in its place. None if the reference refuses it."""
        defaults = self._inputs.defaults
        feeds = {name: array for name, array in given.items() if array is not defaults.get(name)}
        if (digest := _digest(feeds)) not in self._taken:
            started = time.monotonic()
            case = self._answered(feeds)
            self._seconds.append(time.monotonic() - started)
            if case and self._is_faint(case):  # Retries have their own budget, and cost no shape.
                others = filter(None, map(self._answered, self._inputs.other_contents(feeds)))
                case = next((each for each in others if not self._is_faint(each)), case)
            self._taken[digest] = case.feeds if case else None
            if case:
                self._taken[_digest(case.feeds)] = case.feeds
                self.cases.append(case)
        return None if (taken := self._taken[digest]) is None else given | taken

    def _answered(self, feeds: Feeds) -> Case | None:
        if isinstance(answer := self._ask(feeds), RunFailed):
            return None
        return Case(_label(feeds, self.cases[0].feeds), feeds, answer)

    def _is_faint(self, case: Case) -> bool:
        """A detector finds nothing in noise, and then answers with its Sigmoid's rounding alone."""
        return any(is_faint(case.expected[name]) for name in self._probabilities)


class _Inputs:
    """Makes inputs like the sample in other shapes. They include the defaults."""

    def __init__(self, model: OnnxModel, sample: Feeds, seed: int) -> None:
        self.defaults = _defaults(model)
        self.sample = self.defaults | sample
        self._model, self._seed = _with_open_defaults_required(model), seed
        self.declared = declared_inputs(self._model.ir)
        self.axes = DynamicAxes.of(self.declared, self.sample)

    def second(self) -> Iterator[Feeds]:
        """Other contents in the sample's shapes. Sizes and flags stay, if anything else varies."""
        varied = self.sample | vary_sample(self._model, self.sample, self._seed)
        if _digest(steady := varied | self._counts(self.sample)) != _digest(self.sample):
            yield steady
        yield varied

    def at_any(self, alternatives: Iterable[Lengths]) -> Iterator[Feeds]:
        for wanted in alternatives:
            for lengths in chain([wanted], self.axes.with_sums_kept(wanted)):
                with suppress(BadInput):  # It would be larger than any sample may be.
                    yield from self._at(lengths)

    def other_contents(self, feeds: Feeds) -> Iterator[Feeds]:
        """In the same shapes, parts of the sample as they lie, with more and more contrast."""
        steering = self.conditions.branching
        names = [
            name
            for name, role in self._roles.items()
            if role.kind == Kind.DATA and name not in steering and name not in self.defaults
            if feeds[name].dtype.kind == "f" and not is_setting(self.sample[name])
            if feeds[name].size and self.sample[name].size
            if feeds[name].ndim == self.sample[name].ndim
        ]
        affordable = _RETRIED_SAMPLES * _nbytes(self.sample) // max(_nbytes(feeds), 1)
        rng = np.random.default_rng([self._seed, 3])
        for gain in islice(cycle(_GAINS), min(affordable, _MOST_RETRIES) if names else 0):
            yield feeds | {n: excerpt(self.sample[n], feeds[n].shape, gain, rng) for n in names}

    def lengths_of(self, feeds: Feeds) -> Lengths:
        return {(name, at): feeds[name].shape[at] for name, at in self.axes.sample}

    def count_misfits(self, feeds: Feeds) -> int:
        """Values that inference can't size, and Transposes of another rank, which it lets pass."""
        sizes = {
            each.name: TensorInfo(each.dtype, feeds[each.name].shape) for each in self.declared
        }
        env = infer_shapes(model := self._model.ir, sizes)
        return len(unresolved(model, env)) + sum(
            env[node.inputs[0]].rank != len(perm)
            for node in model.graph
            if is_operator(node, "Transpose") and node.inputs[0] in env
            if (perm := node.attributes.get_ints("perm"))
        )

    @cached_property
    def conditions(self) -> Conditions:
        flat = SizedModel(self._model, self._sizes({})).flat
        return find_conditions(flat.model.ir.graph, flat.env)

    def _at(self, lengths: Lengths) -> Iterator[Feeds]:
        """As they are, and then with the size operands following the axes that they spell."""
        if lengths == self.axes.sample:
            return
        sizes = self._sizes(lengths)
        roles = self._roles if self._has_fixed_limits else input_roles(self._model.ir, sizes)
        fitted = refitted(self.sample, sizes, self._roles, roles)
        # Rows that are tiled would be alike, which hides a rewrite that mixes them up.
        feeds = self.sample | shuffled(fitted, sizes, roles, self._seed) | self._counts(fitted)
        yield feeds
        renamed = {self.axes.sample[axis]: length for axis, length in lengths.items()}
        yield feeds | {
            name: np.vectorize(lambda size: renamed.get(size, size), [array.dtype])(array)
            for name, array in self._counts(feeds).items()
            if array.dtype.kind != "b" and not renamed.keys().isdisjoint(array.flat)
        }

    def _counts(self, feeds: Feeds) -> Feeds:
        settings = (name for name in feeds if is_setting(self.sample[name]))
        return {n: feeds[n] for n in settings if feeds[n].size and feeds[n].dtype.kind != "f"}

    def _sizes(self, lengths: Lengths) -> Sizes:
        def shape(name: str) -> tuple[int, ...]:
            own = enumerate(self.sample[name].shape)
            return tuple(lengths.get((name, at), length) for at, length in own)

        return {each.name: TensorInfo(each.dtype, shape(each.name)) for each in self.declared}

    @cached_property
    def _roles(self) -> dict[str, Role]:
        return input_roles(self._model.ir, self._sizes({}))

    @cached_property
    def _has_fixed_limits(self) -> bool:
        """Whether indices and lengths have the same ranges in any shape, which spares inference."""
        if not (limits := [role.limit for role in self._roles.values() if role.limit]):
            return True
        doubled = {axis: 2 * length + 2 for axis, length in self.axes.sample.items()}
        roles = input_roles(self._model.ir, self._sizes(doubled))
        return limits == [role.limit for role in roles.values() if role.limit]


def _small_input(inputs: _Inputs, found: _Found) -> Feeds:
    if base := found.first(inputs.at_any(inputs.axes.small())):
        return base
    base = inputs.sample
    for changes in inputs.axes.shrinking():
        lengths = inputs.lengths_of(base)
        shorter = (each for each in changes if all(each[axis] < lengths[axis] for axis in each))
        base = found.first(inputs.at_any({**lengths, **each} for each in shorter)) or base
    return base


def _branches(inputs: _Inputs, base: Feeds) -> _Aims:
    """Each input that may decide a branch, alone. Then the settings together, for nested ones."""
    conditions, lengths = inputs.conditions, inputs.lengths_of(base)
    choices = {
        name: list(branching_values(array, _thresholds(conditions, name)))
        for name, array in base.items()
        if is_setting(array)
    }
    choices = {name: values for name, values in choices.items() if values}
    data = (name for name in base if name in conditions.branching and not is_setting(base[name]))
    shifted = {name: shifted_values(base[name], conditions.contents[name]) for name in data}
    compared = (
        inputs.at_any(alternatives)
        for name, thresholds in conditions.lengths.items()
        for length in sorted({int(each) + more for each in thresholds for more in (0, 1)})
        if 0 <= length <= _MOST_COMPARED_LENGTH
        for alternatives in inputs.axes.at(lengths, name, length)
    )
    alone = (_changing(base, name, values) for name, values in (choices | shifted).items())
    yield from _in_turns(*alone, compared)
    steering = {n: [*each[:3], base[n]] for n, each in choices.items() if n in conditions.branching}
    for values in islice(product(*steering.values()), _MOST_COMBINATIONS):
        yield [base | dict(zip(steering, values, strict=True))]


def _thresholds(conditions: Conditions, name: str) -> set[float]:
    """A number that is cast to a flag is compared with zero."""
    return conditions.contents[name] | ({0} if name in conditions.branching else set())


def _changing(base: Feeds, name: str, values: Iterable[Array]) -> _Aims:
    return ([base | {name: each}] for each in values)


def _other_settings(base: Feeds) -> _Aims:
    def aims(name: str) -> _Aims:
        return ([base | {name: each} for each in values] for values in other_values(base[name]))

    return _in_turns(*(aims(name) for name in base if is_setting(base[name])))


def _other_ranks(inputs: _Inputs, base: Feeds) -> _Aims:
    """For inputs that declare no rank: all at once, and each alone.

    Inference must agree to the rank. onnxruntime may fuse away the node that would refuse it.
    """
    names = [each.name for each in inputs.declared if each.dimensions is None]
    changes: list[Callable[[Array], Array]] = [
        lambda array: np.stack([array, np.roll(array, 1)]),
        lambda array: array[0, ...] if array.ndim and len(array) else array,
        lambda array: np.stack([array, np.roll(array, 1)], axis=min(array.ndim, 1)),
    ]
    for chosen, change in product([names, *([name] for name in names)], changes):
        feeds = base | {name: change(base[name]) for name in chosen}
        if chosen and inputs.count_misfits(feeds) <= inputs.count_misfits(base):
            yield [feeds]


def _other_defaults(inputs: _Inputs, base: Feeds, seed: int) -> _Aims:
    """All real weights at once, as there may be hundreds, and then each default alone."""
    rng = np.random.default_rng([seed, 2])
    changed = {name: perturbed(base[name], rng) for name in inputs.defaults}
    yield [base | {name: array for name, array in changed.items() if array.dtype.kind == "f"}]
    others = (name for name, array in changed.items() if array.dtype.kind != "f")
    yield from ([base | {name: changed[name]}] for name in others)


def _defaults(model: OnnxModel) -> Feeds:
    """The smallest ones, as far as it is cheap to feed them."""
    tensors = {
        name_of(v): v.const_value for v in defaulted_inputs(model.ir) if v.const_value is not None
    }
    defaults, total_bytes = {}, 0
    for name in sorted(tensors, key=lambda name: tensors[name].size):
        if tensors[name].dtype.numpy().kind in "bfiu":
            if (total_bytes := total_bytes + tensors[name].nbytes) > _MOST_DEFAULT_BYTES:
                break
            defaults[name] = tensors[name].numpy()
    return defaults


def _with_open_defaults_required(model: OnnxModel) -> OnnxModel:
    """A default that may be overridden in another shape is resized like any input."""
    names = [
        name_of(value)
        for value in defaulted_inputs(model.ir)
        if value.shape is None or not value.shape.is_static()
    ]
    if not (names := [name for name in _defaults(model) if name in names]):
        return model
    clone = clone_model(model)
    for name in names:
        clone.ir.graph.initializers.pop(name).const_value = None
    return clone


def _in_turns(*kinds: _Aims) -> _Aims:
    return (aim for turn in zip_longest(*kinds) for aim in turn if aim is not None)


def _digest(feeds: Feeds) -> frozenset[object]:
    def contents(array: Array) -> int:
        is_text = array.dtype.kind in "OT"
        return zlib.crc32(repr(array.tolist()).encode() if is_text else array.tobytes())

    return frozenset((name, array.shape, contents(array)) for name, array in feeds.items())


def _nbytes(outputs: Outputs) -> int:
    return sum(each.nbytes for each in outputs.values() if isinstance(each, np.ndarray))


def _label(feeds: Feeds, sample: Feeds) -> str:
    """What sets the input apart from the sample."""
    changes = []
    for name, array in feeds.items():
        old = sample.get(name)
        if old is not None and old.shape != array.shape:
            changes.append(f"{name} of shape {list(array.shape)}")
        elif is_setting(array) and not (old is not None and np.array_equal(old, array)):
            changes.append(f"{name} = {np.array2string(array, precision=3, separator=', ')}")
        elif old is None:
            changes.append(f"{name} overridden")
    return f"an input with {listing(changes)}" if changes else "an input like the sample"
