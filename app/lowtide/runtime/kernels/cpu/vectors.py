"""Functions of one float32, in arithmetic that the compiler turns into vector instructions."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np

_Function = TypeVar("_Function", bound=Callable[..., Any])

f32 = np.float32
_LOWEST_EXPONENT = -87.0
_LN2_HIGH = 0.693359375
_LN2_LOW = float(np.log(2) - _LN2_HIGH)


def vectorized(function: _Function) -> _Function:
    """For a loop inside compiled code. Sums may be reordered; infinities and NaN are kept."""
    options: Any = {
        "fastmath": {"contract", "reassoc", "nsz"},
        "_nrt": False,
        "no_cpython_wrapper": True,
        "no_cfunc_wrapper": True,
    }
    return cast(_Function, numba.njit(forceinline=True, error_model="numpy", **options)(function))


@vectorized
def decay(x: Any) -> Any:
    """exp(x) for x <= 0, as 2^n exp(r) with |r| <= ln(2) / 2, where a short series is enough."""
    bounded = max(f32(_LOWEST_EXPONENT), x)
    n = np.floor(bounded * f32(1.4426950408889634) + f32(0.5))
    r = x - n * f32(_LN2_HIGH) - n * f32(_LN2_LOW)
    tail = f32(1 / 24) + r * (f32(1 / 120) + r * f32(1 / 720))
    series = f32(1) + r * (f32(1) + r * (f32(1 / 2) + r * (f32(1 / 6) + r * tail)))
    power = np.int32((np.int32(n) + 127) << 23).view(np.float32)
    return f32(0) if x < f32(_LOWEST_EXPONENT) else series * power


@vectorized
def erf(x: Any) -> Any:
    """Taylor's series near zero; elsewhere formula 7.1.26 of Abramowitz and Stegun."""
    square = x * x
    near = x * f32(1.1283791670955126) * (f32(1) + square * (f32(-1 / 3) + square * f32(1 / 10)))
    t = f32(1) / (f32(1) + f32(0.3275911) * abs(x))
    tail = f32(1.421413741) + t * (f32(-1.453152027) + t * f32(1.061405429))
    far = f32(1) - t * (f32(0.254829592) + t * (f32(-0.284496736) + t * tail)) * decay(-square)
    return near if square < f32(0.03) else np.copysign(far, x)
