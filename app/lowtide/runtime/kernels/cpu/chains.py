"""A chain of elementwise operators as a program over registers, for one compiled interpreter.

So a new chain costs no compilation. Each instruction is a vector loop over a block that stays in
the first-level cache. Every result is rounded as the operator alone would round it.
"""

import numpy as np

from lowtide.runtime.kernels.call import Array
from lowtide.runtime.kernels.cpu.rows import erf_each, gelu_each
from lowtide.runtime.kernels.cpu.vectors import f32, vectorized
from lowtide.solvers.jit import compiled

OPERATORS = ("Add", "Sub", "Mul", "Div", "Abs", "Neg", "Relu", "Sqrt", "Erf", "Gelu")
"""An instruction is (position here, target, first operand, last operand)."""
_ADD, _SUB, _MUL, _DIV, _ABS, _NEG, _RELU, _SQRT, _ERF, _GELU = range(len(OPERATORS))
_BLOCK = 1024


@compiled
def run_program(program: Array, registers: Array, length: int) -> None:
    _run(program, registers, length)


@vectorized
def _run(program: Array, registers: Array, length: int) -> None:
    for start in range(0, length, _BLOCK):
        end = min(length, start + _BLOCK)
        for line in range(len(program)):
            code, out = program[line, 0], registers[program[line, 1]][start:end]
            a, b = registers[program[line, 2]][start:end], registers[program[line, 3]][start:end]
            if code <= _DIV:
                _binary(code, a, b, out)
            else:
                _unary(code, a, out)


@vectorized
def _binary(code: int, a: Array, b: Array, out: Array) -> None:
    if code == _ADD:
        for i in range(out.size):
            out[i] = a[i] + b[i]
    elif code == _SUB:
        for i in range(out.size):
            out[i] = a[i] - b[i]
    elif code == _MUL:
        for i in range(out.size):
            out[i] = a[i] * b[i]
    else:
        for i in range(out.size):
            out[i] = a[i] / b[i]


@vectorized
def _unary(code: int, x: Array, out: Array) -> None:
    if code == _ABS:
        for i in range(out.size):
            out[i] = abs(x[i])
    elif code == _NEG:
        for i in range(out.size):
            out[i] = -x[i]
    elif code == _RELU:
        for i in range(out.size):
            out[i] = max(x[i], f32(0))
    elif code == _SQRT:
        for i in range(out.size):
            out[i] = np.sqrt(x[i])
    elif code == _ERF:
        erf_each(x, out)
    else:
        gelu_each(x, out)
