"""A stand-in for CuPy 14 on numpy, which refuses what CuPy refuses and errs where CuPy errs.

It has only the names that lowtide uses, with CuPy's parameters. Check a new one against CuPy's
source before you add it. It says nothing about whether CuPy's own kernels compile, or how they
round.
"""

import inspect
import math
from types import SimpleNamespace

import numpy as np

_CAPACITY_BYTES = 8 << 30
_ATOMIC_TYPES = {"add": "ilqILQefd", "maximum": "ilqILQfd", "minimum": "ilqILQfd"}


class OutOfMemoryError(MemoryError):
    pass


class ndarray:
    """No subclass of numpy's, so numpy and numba take none."""

    __array_ufunc__ = None
    __cuda_array_interface__ = None
    __hash__ = None

    def __init__(self, host):
        self.host = np.asarray(host)
        if self.dtype.name != "bfloat16" and (
            self.dtype.kind not in "biufc" or np.dtype(self.dtype.type).isbuiltin != 1
        ):
            raise ValueError(f"Unsupported dtype {self.dtype}")
        if self.size and self.data.ptr % self.itemsize:
            raise RuntimeError("cudaErrorMisalignedAddress: misaligned address")

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    @property
    def data(self):
        return SimpleNamespace(ptr=self.host.__array_interface__["data"][0])

    @property
    def flags(self):
        return SimpleNamespace(c_contiguous=self.host.flags.c_contiguous)

    @property
    def T(self):
        return ndarray(self.host.T)

    def get(self):
        return self.host.copy()

    def item(self):
        return self.host.item()

    def __iter__(self):
        return (self[at] for at in range(len(self)))

    def __getitem__(self, index):
        return ndarray(self.host[_wrapped(index, self.shape)])

    def __setitem__(self, index, value):
        index = _wrapped(index, self.shape)
        if any(isinstance(each, np.ndarray) for each in index):
            self.host[index] = asarray(value).host
        elif isinstance(value, ndarray):
            _copy(self.host[index], value.host)
        else:
            ndarray(self.host[index]).fill(value)

    def fill(self, value):
        value = value.host if isinstance(value, ndarray) else np.asarray(value, self.dtype)
        if value.ndim:
            raise ValueError("non-scalar numpy.ndarray cannot be used for fill")
        is_memset = value == 0 and self.flags.c_contiguous
        self.host[...] = 0 if is_memset else value

    def take(self, indices, axis=None, out=None):
        if out is not None and out.dtype != self.dtype:
            raise TypeError("Output dtype mismatch")
        return _called(np.take, self, asarray(indices), axis, out=out, mode="wrap")

    def __matmul__(self, other):
        return matmul(self, other)


def _wrapped(index, shape):
    """An array of indices wraps around its axis. An integer is checked, and gives a view."""
    parts = list(index) if isinstance(index, tuple) else [index]
    if not any(part is ... for part in parts):
        parts.append(...)
    parts = [asarray(p).host if isinstance(p, ndarray | np.ndarray | list) else p for p in parts]
    widths = [0 if p is None or p is ... else p.ndim if _is_mask(p) else 1 for p in parts]
    axis = 0
    for at, (part, width) in enumerate(zip(parts, widths, strict=True)):
        if isinstance(part, np.ndarray) and part.dtype.kind in "iu" and axis < len(shape):
            parts[at] = np.asarray(part.astype(np.int64) % max(1, shape[axis]))
        axis += len(shape) - sum(widths) if part is ... else width
    return tuple(parts)


def _is_mask(part):
    return isinstance(part, np.ndarray) and part.dtype == bool


def _copy(target, source):
    is_memcpy = (target.shape, target.strides) == (source.shape, source.strides)
    is_shifted = ndarray(target).data != ndarray(source).data
    if is_memcpy and is_shifted and target.flags.c_contiguous:
        assert not np.may_share_memory(target, source), "cudaMemcpy's ranges may not overlap"
    target[...] = source


def _operand(value):
    if isinstance(value, np.ndarray):
        raise TypeError(f"Unsupported type {type(value)}")
    if isinstance(value, list | tuple):
        return type(value)(map(_operand, value))
    return value.host if isinstance(value, ndarray) else value


def _called(function, *args, **keywords):
    """A result is always an array, where numpy would give a scalar."""
    given = {key: _operand(value) for key, value in keywords.items() if value is not None}
    result = function(*map(_operand, args), **given)
    if keywords.get("out") is not None:
        return keywords["out"]
    return tuple(map(ndarray, result)) if isinstance(result, tuple) else ndarray(result)


def _like_numpy(function, parameters, takes_array=True):
    """Arguments are passed as they were given, once they fit CuPy's `parameters`."""
    signature = inspect.signature(parameters)

    def checked(*args, **keywords):
        signature.bind(*args, **keywords)
        if takes_array and not isinstance(args[0], ndarray):
            raise TypeError(f"Argument has incorrect type: {type(args[0])}")
        return _called(function, *args, **keywords)

    return checked


class ufunc:
    def __init__(self, name, compute=None):
        self.name, self._compute = name, compute or getattr(np, name)

    def __call__(self, *operands, out=None, dtype=None, casting="same_kind"):
        if not all(isinstance(x, ndarray) or np.isscalar(x) for x in operands):
            raise TypeError(f"Unsupported type among {[type(x) for x in operands]}")
        if out is not None:
            operands = [x.copy() if _lies_under(out, x) else x for x in operands]
        return _called(self._compute, *operands, out=out, dtype=dtype, casting=casting)

    def at(self, a, indices, b=None):
        if self.name not in _ATOMIC_TYPES:
            raise NotImplementedError(f"`cupy_{self.name}.at` is not supported yet")
        if a.dtype.char not in _ATOMIC_TYPES[self.name]:
            raise TypeError(f"cupy.{self.name}.at does not support {a.dtype}")
        atomic = {"add": np.add, "maximum": np.fmax, "minimum": np.fmin}[self.name]
        atomic.at(a.host, _wrapped(indices, a.shape), asarray(b).host)


def _lies_under(out, x):
    return isinstance(x, ndarray) and x is not out and may_share_memory(x, out)


def _fmod(a, b, **keywords):
    if (dtype := np.result_type(a, b)).kind in "iu":
        return np.positive(np.fmod(np.float64(a), np.float64(b)).astype(dtype), **keywords)
    return np.fmod(a, b, **keywords)


def _mod(a, b, **keywords):
    if np.result_type(a, b).kind in "iu":
        return np.mod(a, b, **keywords)
    return np.subtract(a, np.floor(a / b) * b, **keywords)


def _shift(function):
    """C++ leaves a count outside the type's width undefined."""
    return lambda x, by, **keywords: function(x, by % (8 * x.itemsize), **keywords)


def _power(base, exponent, **keywords):
    """CUDA's pow of doubles may be two units in the last place off."""
    result = np.power(base, exponent)
    is_rounded = result.dtype == np.float64
    return np.multiply(result, 1 - 2**-53 if is_rounded else 1, **keywords)


def _erf(x, **keywords):
    dtype = np.float32 if x.dtype == np.float32 else np.float64
    return np.positive(np.vectorize(math.erf, [dtype])(x), **keywords)


def empty(shape, dtype=float):
    size_bytes = math.prod(np.atleast_1d(shape).tolist()) * np.dtype(dtype).itemsize
    if size_bytes > _CAPACITY_BYTES:
        raise OutOfMemoryError(f"Out of memory allocating {size_bytes:,} bytes.")
    return ndarray(np.empty(shape, dtype))


def array(obj, dtype=None):
    if isinstance(obj, ndarray):
        return obj.astype(dtype or obj.dtype)
    result = ndarray(np.array(obj, dtype, order="C"))
    if result.ndim == 0:
        result.fill(result.host)
    return result


def asarray(a, dtype=None):
    is_there = isinstance(a, ndarray) and (dtype is None or a.dtype == dtype)
    return a if is_there else array(a, dtype)


def copyto(dst, src, casting="same_kind", where=None):
    np.copyto(dst.host, _operand(src), casting, True if where is None else where.host)


def matmul(a, b, out=None):
    if a.dtype.name == "bfloat16" and max(a.ndim, b.ndim) > 2:
        raise TypeError("CuPy takes a batch of bfloat16 for integers")
    return _called(np.matmul, a, b, out=out)


def take_along_axis(a, indices, axis):
    return ndarray(np.take_along_axis(a.host, indices.host % max(1, a.shape[axis]), axis))


def argsort(a, axis=-1, kind=None):
    if kind not in (None, "stable"):
        raise ValueError("kind can only be None or 'stable'")
    return ndarray(np.argsort(a.host, axis, "stable"))


def cumsum(a, axis=None, dtype=None, out=None):
    return _called(np.cumsum, a, axis, dtype, out=out)


def may_share_memory(a, b):
    return np.may_share_memory(a.host, b.host)


_UFUNCS = (
    "abs add arccos arccosh arcsin arcsinh arctan arctanh bitwise_and bitwise_or bitwise_xor ceil "
    "copysign cos cosh divide equal exp expm1 floor floor_divide greater greater_equal invert "
    "isfinite isnan less less_equal log log1p logaddexp logical_and logical_not logical_or "
    "logical_xor maximum minimum multiply negative not_equal reciprocal rint sign sin sinh sqrt "
    "square subtract tan tanh"
)
_DEPARTURES = {
    "fmod": _fmod,
    "left_shift": _shift(np.left_shift),
    "mod": _mod,
    "power": _power,
    "right_shift": _shift(np.right_shift),
}
_OF_AN_ARRAY = {
    "argmax argmin": lambda a, axis=None, *, out=None, keepdims=False: ...,
    "atleast_1d empty_like nonzero ones_like zeros_like": lambda a, /: ...,
    "broadcast_to reshape": lambda a, shape, /: ...,
    "expand_dims flip": lambda a, axis: ...,
    "moveaxis": lambda a, source, destination: ...,
    "where": lambda condition, x, y, /: ...,
}
_OTHERS = {
    "arange": lambda start, stop=None, step=1, dtype=None: ...,
    "concatenate stack": lambda tup, axis=0, *, out=None: ...,
    "einsum": lambda *operands, optimize=False: ...,
    "ix_": lambda *args: ...,
    "ones zeros": lambda shape, dtype=float: ...,
}
_METHODS = {
    "any copy": lambda a: ...,
    "argmax max min": lambda a, axis=None, *, out=None, keepdims=False: ...,
    "astype": lambda a, dtype, *, copy=True: ...,
    "clip": lambda a, min=None, max=None, *, out=None: ...,
    "mean prod sum": lambda a, axis=None, dtype=None, *, out=None, keepdims=False: ...,
    "reshape swapaxes transpose": lambda a, *sizes: ...,
    "squeeze": lambda a, axis=None: ...,
    "view": lambda a, dtype: ...,
}
_ARITHMETIC = {
    "add": "add",
    "and": "bitwise_and",
    "floordiv": "floor_divide",
    "mod": "mod",
    "mul": "multiply",
    "or": "bitwise_or",
    "pow": "power",
    "sub": "subtract",
    "truediv": "divide",
}
_OTHER_OPERATORS = {
    "abs": "abs",
    "eq": "equal",
    "ge": "greater_equal",
    "gt": "greater",
    "invert": "invert",
    "le": "less_equal",
    "lt": "less",
    "ne": "not_equal",
    "neg": "negative",
}


def _entries(table):
    return ((name, entry) for names, entry in table.items() for name in names.split())


def _functions():
    yield from ((name, ufunc(name)) for name in _UFUNCS.split())
    yield from ((name, ufunc(name, compute)) for name, compute in _DEPARTURES.items())
    for table in (_OF_AN_ARRAY, _OTHERS):
        for name, parameters in _entries(table):
            yield name, _like_numpy(getattr(np, name), parameters, table is _OF_AN_ARRAY)
    own = (argsort, array, asarray, copyto, cumsum, empty, matmul, may_share_memory, ndarray)
    yield from ((each.__name__, each) for each in (*own, take_along_axis))


def _members(functions):
    for name in ("dtype", "itemsize", "nbytes", "ndim", "shape", "size"):
        yield name, property(lambda a, name=name: getattr(a.host, name))
    for name in ("__bool__", "__float__", "__format__", "__int__", "__len__", "tolist"):
        yield name, lambda a, *args, name=name: getattr(a.host, name)(*args)
    for name, parameters in _entries(_METHODS):
        yield name, _like_numpy(getattr(np.ndarray, name), parameters)
    for operator, name in (_ARITHMETIC | _OTHER_OPERATORS).items():
        yield f"__{operator}__", lambda *operands, f=functions[name]: f(*operands)
    for operator, name in _ARITHMETIC.items():
        yield f"__r{operator}__", lambda a, b, f=functions[name]: f(b, a)
        yield f"__i{operator}__", lambda a, b, f=functions[name]: f(a, b, out=a)


cupy = type(np)("cupy")
vars(cupy).update(_functions())
for _name, _member in _members(vars(cupy)):
    setattr(ndarray, _name, _member)

MODULES = {"cupy": cupy, "cupyx.scipy.special": SimpleNamespace(erf=ufunc("erf", _erf))}
"""What to put into `sys.modules`."""
