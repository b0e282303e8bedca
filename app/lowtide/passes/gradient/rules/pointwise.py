"""Operators that work element by element."""

import math
from collections.abc import Callable, Mapping
from functools import reduce

import onnx_ir as ir

from lowtide.graph.rule_table import RuleTable
from lowtide.passes.builder import Term
from lowtide.passes.gradient.step import NoRule, Rule, Step

_GELU_CUBIC = 0.044715
_SELU_ALPHA, _SELU_GAMMA = 1.6732632423543772, 1.0507009873554805


def _gelu(s: Step) -> Term:
    x, square = s.x, s.x * s.x
    if s.attr("approximate", "none") == "none":
        density = (square * -0.5).op("Exp") * (1 / math.sqrt(2 * math.pi))
        return s.g * (((x * math.sqrt(0.5)).op("Erf") + 1) * 0.5 + x * density)
    scale = math.sqrt(2 / math.pi)
    tanh = (x * (square * (scale * _GELU_CUBIC) + scale)).op("Tanh")
    slope = square * (3 * scale * _GELU_CUBIC) + scale
    return s.g * ((tanh + 1 + x * (1 - tanh * tanh) * slope) * 0.5)


def _celu(s: Step) -> Term:
    if not (alpha := s.attr("alpha", 1.0)):
        raise NoRule("with alpha=0")  # The operator divides by it.
    return (s.x > 0).pick(s.g, s.g * (s.y / alpha + 1))


def _selu(s: Step) -> Term:
    alpha, gamma = s.attr("alpha", _SELU_ALPHA), s.attr("gamma", _SELU_GAMMA)
    return s.g * (s.x > 0).pick(gamma, s.y + alpha * gamma)


def _mish(s: Step) -> Term:
    tanh = s.x.op("Softplus").op("Tanh")
    return s.g * (tanh + s.x * (1 - tanh * tanh) * s.x.op("Sigmoid"))


def _swish(s: Step) -> Term:
    scaled: Term = s.x * s.attr("alpha", 1.0)
    gate = scaled.op("Sigmoid")
    return s.g * gate * (scaled * (1 - gate) + 1)


def _hard_sigmoid(s: Step) -> Term:
    return (s.y > 0).op("And", s.y < 1).pick(s.g * s.attr("alpha", 0.2), 0)


_UNARY: Mapping[str, Callable[[Step], Term]] = {
    "Abs": lambda s: s.g * s.x.op("Sign"),
    "Acos": lambda s: -(s.g / s.y.op("Sin")),
    "Acosh": lambda s: s.g / s.y.op("Sinh"),
    "Asin": lambda s: s.g / s.y.op("Cos"),
    "Asinh": lambda s: s.g / s.y.op("Cosh"),
    "Atan": lambda s: s.g / (s.x * s.x + 1),
    "Atanh": lambda s: s.g / (1 - s.x * s.x),
    "Cast": lambda s: s.g.cast(s.x.dtype),
    "CastLike": lambda s: s.g.cast(s.x.dtype),
    "Celu": _celu,
    "Cos": lambda s: -(s.g * s.x.op("Sin")),
    "Cosh": lambda s: s.g * s.x.op("Sinh"),
    "Elu": lambda s: (s.x > 0).pick(s.g, s.g * (s.y + s.attr("alpha", 1.0))),
    "Erf": lambda s: s.g * ((-(s.x * s.x)).op("Exp") * (2 / math.sqrt(math.pi))),
    "Exp": lambda s: s.g * s.y,
    "Gelu": _gelu,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda s: (s.x > -3).pick((s.x < 3).pick(s.g * (s.x / 3 + 0.5), s.g), 0),
    "Identity": lambda s: s.g,
    "LeakyRelu": lambda s: (s.x > 0).pick(s.g, s.g * s.attr("alpha", 0.01)),
    "Log": lambda s: s.g / s.x,
    "Mish": _mish,
    "Neg": lambda s: -s.g,
    "Reciprocal": lambda s: -(s.g * s.y * s.y),
    "Relu": lambda s: (s.y > 0).pick(s.g, 0),
    "Selu": _selu,
    "Sigmoid": lambda s: s.g * (s.y * (1 - s.y)),
    "Sin": lambda s: s.g * s.x.op("Cos"),
    "Sinh": lambda s: s.g * s.x.op("Cosh"),
    "Softplus": lambda s: s.g * s.x.op("Sigmoid"),
    "Softsign": lambda s: s.g / (s.x.op("Abs") + 1) / (s.x.op("Abs") + 1),
    "Sqrt": lambda s: s.g / s.y * 0.5,
    "Swish": _swish,
    "Tan": lambda s: s.g * (s.y * s.y + 1),
    "Tanh": lambda s: s.g * (1 - s.y * s.y),
}


def _power(s: Step, index: int) -> Term:
    exponent = s.input(1).cast(s.x.dtype)
    if index:
        return (s.g * s.y * (s.x > 0).pick(s.x, 1).op("Log")).cast(s.input(1).dtype)
    lowered = exponent.op("Equal", 0).pick(0, exponent - 1)  # Else 0 ** 0 would have no slope.
    return s.g * (s.x.op("Pow", lowered) * exponent)


def _extreme(s: Step, index: int) -> Term:
    """Inputs that tie share the gradient."""
    wins = [s.input(at).op("Equal", s.y).cast(s.y.dtype) for at in range(len(s.node.inputs))]
    return s.g / reduce(Term.__add__, wins) * wins[index]


def _clip(s: Step, index: int) -> Term:
    """Where the bounds cross, the upper one wins."""
    if index == 0:
        return s.x.op("Equal", s.y).pick(s.g, 0)
    if index == 1:
        is_raised = (s.x < s.y).op("And", s.y.op("Equal", s.input(1)))
        return is_raised.pick(s.g, 0)
    return ((s.x.op("Max", s.input(1)) if s.has(1) else s.x) > s.y).pick(s.g, 0)


def _prelu(s: Step, index: int) -> Term:
    return (s.x > 0).pick(0, s.g * s.x) if index else (s.x > 0).pick(s.g, s.g * s.input(1))


_BROADCASTING: Mapping[str, Callable[[Step, int], Term]] = {
    "Add": lambda s, _: s.g,
    "Clip": _clip,
    "Div": lambda s, index: -(s.g / s.input(1) * s.y) if index else s.g / s.input(1),
    "Expand": lambda s, _: s.g,
    "Max": _extreme,
    "Mean": lambda s, _: s.g / len(s.node.inputs),
    "Min": _extreme,
    "Mul": lambda s, index: s.g * s.input(1 - index),
    "Pow": _power,
    "PRelu": _prelu,
    "Sub": lambda s, index: -s.g if index else s.g,
    "Sum": lambda s, _: s.g,
    "Where": lambda s, index: s.x.pick(s.g, 0) if index == 1 else s.x.pick(0, s.g),
}


def _of_first(gradient: Callable[[Step], Term]) -> Rule:
    return lambda s, index: None if index else gradient(s)


def _summed_back(gradient: Callable[[Step, int], Term]) -> Rule:
    return lambda s, index: s.unbroadcast(gradient(s, index), index)


RULES = RuleTable[Rule](
    {op_type: _of_first(each) for op_type, each in _UNARY.items()}
    | {op_type: _summed_back(each) for op_type, each in _BROADCASTING.items()}
)


@RULES.rule("Dropout")
def _dropout(s: Step, index: int) -> Term:
    if index:
        raise NoRule("with respect to its ratio")
    if not s.has(2):
        return s.g
    ratio = s.input(1).cast(s.x.dtype) if s.has(1) else s.build.term(0.5, s.x.dtype)
    kept = s.build.second_output(s.y, ir.DataType.BOOL)
    return kept.pick(s.g / s.input(2).pick(1 - ratio, 1), 0)
