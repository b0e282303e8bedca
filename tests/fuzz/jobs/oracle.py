"""Judges delivered files against the original in onnxruntime, with none of lowtide's own code."""

import ctypes
import re
from functools import cached_property

import numpy as np
import onnx
import onnxruntime as ort

_TOLERANCE = 2e-4
_NOISE = re.compile(
    r"\[ONNXRuntimeError\].*? : \w+ : |Non-zero status code returned |/onnxruntime_src/.*?\) "
)
_REUSE_ERROR = "Shape mismatch attempting to re-use buffer"
_MASK = 1e6
_M_PERTURB = -6
_NUDGES = (2e-7, 2e-7, 1e-6, 1e-6, 1e-6, 3e-6, 3e-6, 3e-6)


class Refused(Exception):
    """onnxruntime does not load the model, or does not take the feeds."""


class Runner:
    """Models, as paths or bytes, that run in turn. Each reads the feeds and earlier outputs."""

    def __init__(self, models, *, optimized, reuses=True):
        self._models, self._optimized, self._reuses = models, optimized, reuses

    @cached_property
    def _sessions(self):
        options = ort.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        # By default, a MatMul that is fused with its DequantizeLinear rounds its input to 8 bits.
        options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
        options.enable_cpu_mem_arena = options.enable_mem_reuse = self._reuses
        if not self._optimized:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        providers = ["CPUExecutionProvider"]
        return [
            ort.InferenceSession(each, options, providers, enable_fallback=False)
            for each in self._models
        ]

    def run(self, feeds):
        """Every model's outputs, by name."""
        made = {}
        try:
            for session in self._sessions:
                inputs = (*session.get_inputs(), *session.get_overridable_initializers())
                known = feeds | made
                given = {each.name: known[each.name] for each in inputs if each.name in known}
                names = [each.name for each in session.get_outputs()]
                made.update(zip(names, session.run(None, given), strict=True))
        except Exception as error:  # onnxruntime's exceptions share no narrower base.
            raise Refused(_NOISE.sub("", " ".join(str(error).split()))) from None
        return made


class Runners:
    """With onnxruntime's graph optimizer, as users run a model, and without it."""

    def __init__(self, models):
        self.optimized = Runner(models, optimized=True)
        self.plain = Runner(models, optimized=False)


class Original(Runners):
    def __init__(self, proto):
        self.proto = proto
        super().__init__([proto.SerializeToString()])


def invalidity(original, files):
    """What onnx's checker has against a delivered file, if it has nothing against the original."""

    def complaint(model):
        try:
            return onnx.checker.check_model(model)
        except onnx.checker.ValidationError as error:
            return f"It is not valid: {' '.join(str(error).split())}"

    return None if complaint(original.proto) else next(filter(None, map(complaint, files)), None)


def judge(original, delivered, feeds, blame):
    """A verdict, and what is wrong if it is `wrong`. `blame` is told whose turn it is to run.

    `refused`: the original does not take the feeds.
    `same`: the answers agree.
    `optimizer`: onnxruntime's optimizer breaks the original, and without it the answers agree.
    `unstable`: the original's own answer changes as much when its inputs are rounded otherwise, or
    it reads memory that nothing has written.
    `contrary`: the feeds give one named axis two sizes, and onnxruntime stops the delivered model
    for that. It reuses buffers by those names, so any order of the nodes may or may not run.
    """

    def answer(runner):
        blame("original")
        try:
            return runner.run(feeds)
        except Refused:
            return None

    def fault(runner, expected):
        blame("delivered")
        try:
            return difference(expected, runner.run(feeds))
        except Refused as refusal:
            return f"It does not run: {refusal}"

    usual = answer(original.optimized)
    if usual is not None and not (found := fault(delivered.optimized, usual)):
        return "same", None
    if (plain := answer(original.plain)) is None:
        return "refused", None
    if usual is None or difference(plain, usual):
        if not (found := fault(delivered.plain, plain)):
            return "optimizer", None
        found = f"Unoptimized only: {found}"
    elif not fault(delivered.plain, plain):
        found = f"Optimized only: {found}"
    if _REUSE_ERROR in found and _contradict_names(original.proto, feeds):
        return "contrary", None
    blame("original")
    if "differs by" in found and (
        _is_unstable(original.plain, feeds, plain) or _is_undefined(original.proto, feeds, plain)
    ):
        return "unstable", None
    return "wrong", found


def difference(expected, actual):
    """The first one, in words. Whole numbers must be equal, and a mask value sets no scale."""
    for name, want in expected.items():
        if (got := actual.get(name)) is None:
            return f"{name} is missing."
        if (got.dtype, got.shape) != (want.dtype, want.shape):
            return f"{name} is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}."
        sizes = np.abs(want.astype(np.float64))
        tolerance = _TOLERANCE if want.dtype.kind == "f" else 0
        scale = sizes[sizes < _MASK].max(initial=0.1)
        close = np.isclose(got, want, rtol=tolerance, atol=tolerance * scale, equal_nan=True)
        if not close.all():
            with np.errstate(invalid="ignore"):
                worst = np.abs(got[~close].astype(np.float64) - want[~close]).max()
            return f"{name} differs by {worst:.2g} of {scale:.2g}, in {1 - close.mean():.1%}."
    return None


def _contradict_names(proto, feeds):
    named = {
        (axis.dim_param, size)
        for value in proto.graph.input
        if value.name in feeds
        for axis, size in zip(
            value.type.tensor_type.shape.dim, feeds[value.name].shape, strict=False
        )
        if axis.dim_param
    }
    return len(named) > len(dict(named))


def _is_unstable(runner, feeds, expected):
    random = np.random.default_rng(0)

    def nudged(name, by):
        array = feeds[name]
        if array.dtype != np.float32 or not name.startswith("x"):
            return array
        return np.asarray(array + random.uniform(-by, by, array.shape), np.float32)

    answers = (runner.run({name: nudged(name, by) for name in feeds}) for by in _NUDGES)
    return any(difference(expected, each) for each in answers)


def _is_undefined(proto, feeds, expected):
    """Whether the answer changes when glibc fills each new tensor with some byte beforehand.

    onnxruntime's Concat, for one, takes an empty input of any shape, and leaves a gap for it.
    """
    mallopt = getattr(ctypes.CDLL(None), "mallopt", lambda *_: 0)
    runner = Runner([proto.SerializeToString()], optimized=False, reuses=False)
    try:
        for byte in (0xBF, 0x3F):
            mallopt(_M_PERTURB, byte)
            if difference(expected, runner.run(feeds)):
                return True
        return False
    finally:
        mallopt(_M_PERTURB, 0)
