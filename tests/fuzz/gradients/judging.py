"""Compares a case's gradients with finite differences of its own model, both in onnxruntime."""

import random
from dataclasses import dataclass
from enum import Enum

import numpy as np
import onnx
import onnx_ir as ir

from lowtide.contract.errors import BadInput
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.loader.normal_form import normalize
from lowtide.graph.onnx.shapes import infer_shapes
from lowtide.graph.onnx.tensor_info import TensorInfo
from lowtide.passes.gradient import with_gradients
from tests.fuzz.gradients.drawing import GAIN, draw_case
from tests.onnx_models import session

_DIRECTIONS = 2
_STENCIL = np.array([-1, -0.45, 0.55, 1])
_STEPS = {"float32": 2e-3, "float64": 1e-5}
_TOLERANCES = {"float16": 3e-2, "float32": 3e-3, "float64": 1e-4}
"""Of a derivative along a direction, relative to the gradient's norm or to 1 if that is more."""
_FLOATS = [[np.float64], [np.float64], [np.float32], [np.float16, np.float32, np.float64]]


class Outcome(Enum):
    RIGHT = "right"
    WRONG = "wrong"
    REFUSED = "refused"
    UNJUDGED = "not run by onnxruntime, or with no derivative"


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    detail: str = ""


def judge(op_type, opset, seed):
    """In the drawn types if onnxruntime has kernels for them, and otherwise in float32."""
    drawn = random.Random(seed).choice(_FLOATS)
    for floats in (drawn, [np.float32]):
        case = draw_case(op_type, opset, seed, floats)
        wide = draw_case(op_type, opset, seed, floats, np.float32) if np.float16 in floats else case
        try:
            runs = _judged_runs(case, wide)
        except Exception as error:  # onnxruntime's errors share no other base.
            reason = str(error)
            continue
        if not runs:
            return Verdict(Outcome.UNJUDGED)
        verdict = _compare(case, runs)
        if verdict.outcome is Outcome.WRONG:
            return Verdict(Outcome.WRONG, f"{verdict.detail}\n{case}")
        return verdict
    return Verdict(Outcome.UNJUDGED, reason)


@dataclass(frozen=True)
class _Run:
    feeds: dict
    results: dict
    slopes: list
    """A weight, a direction for it, and the loss's derivative along that."""


def _judged_runs(case, wide):
    """The runs that the original accepts. `wide` is the case with no half precision in it."""
    own = _runner(case)
    precise = own if wide is case else _runner(wide)
    runs, failure = [], None
    for feeds, wide_feeds in zip(case.runs, wide.runs, strict=True):
        try:
            results = own(feeds)
            slopes = list(_slopes(precise, wide_feeds, case))
        except Exception as error:
            failure = error
            continue
        if slopes:
            runs.append(_Run(feeds, results, slopes))
    if failure and not runs:
        raise failure
    return runs


def _runner(case):
    """A random operator draws the same numbers only in the first run of a new session."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in case.node.output)
    names, opened = [each.name for each in model.graph.output], session(model, optimized=False)

    def run(feeds):
        fresh = session(model, optimized=False) if _is_random(case) else opened
        return dict(zip(names, fresh.run(None, feeds), strict=True))

    return run


def _is_random(case):
    return any(attribute.name == "seed" for attribute in case.node.attribute)


def _slopes(run, feeds, case):
    rng, results = np.random.default_rng(0), run(feeds)
    if not np.isfinite(results["loss"]):
        return
    precision = _precision(case, [*map(feeds.get, case.weights), *map(results.get, case.outputs)])
    middle = _loss(results, case)

    def loss_at(name, change):
        moved = np.asarray(feeds[name] + change, feeds[name].dtype)
        return _loss(run(feeds | {name: moved}), case)

    for name in case.weights * _DIRECTIONS:
        shape, step = feeds[name].shape, _STEPS[precision]
        direction = rng.uniform(0.5, 1, shape) * rng.choice([-1, 1], shape)
        changes = np.array([loss_at(name, each * step * direction) - middle for each in _STENCIL])
        # The loss must follow a parabola, as it doesn't across a kink.
        curve = np.stack([_STENCIL, _STENCIL**2], axis=1)
        fitted = np.linalg.lstsq(curve, changes / step)[0]
        misfit = np.abs(curve @ fitted - changes / step).max()
        if misfit <= _TOLERANCES[precision] / 20 * max(abs(fitted[0]), 1):
            yield name, direction, fitted[0]


def _precision(case, arrays):
    """The lowest among the arrays, and what the operator is told to compute in."""
    attributes = onnx.defs.get_schema(case.node.op_type).attributes
    may_round = {"softmax_precision", "stash_type"} & attributes.keys()
    return min([each.dtype.name for each in arrays] + ["float32"] * len(may_round))


def _loss(results, case):
    return sum(np.tanh(GAIN * results[name].astype(np.float64)).sum() for name in case.outputs)


def _joint(case, sample):
    model = ir.serde.deserialize_model(case.model)
    normalize(model)
    arrays = sample.feeds | sample.results
    seen = {
        name: TensorInfo(ir.DataType.from_numpy(a.dtype), a.shape) for name, a in arrays.items()
    }
    env = infer_shapes(model, seen, seen)
    return ir.to_proto(with_gradients(OnnxModel(model), env, "loss", case.weights, None).ir)


def _compare(case, runs):
    try:
        joint = _joint(case, runs[0])
        opened = session(joint)
        names = ["loss", *(f"{name}.grad" for name in case.weights)]
        found = [(session(joint) if _is_random(case) else opened).run(names, r.feeds) for r in runs]
    except BadInput as refusal:
        return Verdict(Outcome.REFUSED, str(refusal))
    except Exception as error:
        return Verdict(Outcome.WRONG, f"{type(error).__name__}: {error}")
    for run, (loss, *gradients) in zip(runs, found, strict=True):
        if fault := _fault(case, run, loss, dict(zip(case.weights, gradients, strict=True))):
            return Verdict(
                Outcome.WRONG, f"{fault} in run {list(map(id, case.runs)).index(id(run.feeds))}"
            )
    return Verdict(Outcome.RIGHT)


def _fault(case, run, loss, gradients):
    tolerance = _TOLERANCES[
        _precision(case, [*gradients.values(), *map(run.results.get, case.outputs)])
    ]
    if not np.isclose(loss, run.results["loss"], rtol=tolerance, atol=tolerance):
        return f"The loss is {loss}, not {run.results['loss']}"
    for name, gradient in gradients.items():
        if (gradient.shape, gradient.dtype) != (run.feeds[name].shape, run.feeds[name].dtype):
            return f"The gradient of {name} is {gradient.dtype}{gradient.shape}"
    for name, direction, slope in run.slopes:
        gradient = gradients[name].astype(np.float64)
        found = (gradient * direction).sum()
        if not abs(found - slope) <= tolerance * max(np.linalg.norm(gradient), 1):
            return f"The slope along {name} is {found}, not {slope}"
    return None
