"""Writes each dynamic axis of a model's inputs as a formula in as few dimensions as will do.

Only those *free* dimensions are asked for. The others are *derived*: by the expression that names
them, by the convention of a decoder's cache, or by an operator that needs two sizes to be equal.
A formula is a default for making inputs. Given sizes overrule it, and no rewrite relies on it.
"""

import ast
import operator
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import combinations, count

import onnx_ir as ir

from lowtide.graph.onnx.decoders import Decoder
from lowtide.graph.onnx.interface import DeclaredInput, Dynamic
from lowtide.graph.onnx.shapes import infer_shapes
from lowtide.graph.onnx.symbolic import Dim, SymbolicEnv, speculate_shapes
from lowtide.graph.onnx.symbolic.dims import (
    Symbol,
    Undecided,
    dim_of,
    floor_div,
    substituted,
    symbols,
)
from lowtide.graph.onnx.tensor_info import ShapeEnv, TensorInfo
from lowtide.graph.onnx.traits import MICROSOFT, Trait

Formulas = dict[str, tuple[Dim, ...]]
"""The shape of each input that has a rank, by name."""

Point = Mapping[str, int]
"""A size for each free dimension."""

STRIDE = 32
"""Five halvings, as most convolutional networks have."""

_Pairs = Iterable[tuple[Dim, Dim]]
_EqualityRule = Callable[[ir.Node, Sequence[tuple[Dim, ...]]], _Pairs]

_MOST_EXPRESSION_CHARACTERS = 200
_MOST_ROUNDS = 8
_ARITHMETIC = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}


def free(name: str) -> Dim:
    return dim_of(Symbol("size", name))


def names_in(*dims: Dim) -> list[str]:
    found = (name for dim in dims for name in sorted(symbol.value for symbol in symbols(dim)))
    return list(dict.fromkeys(found))


def name_if_free(dim: Dim) -> str | None:
    return next((name for name in names_in(dim) if dim == free(name)), None)


def free_names(formulas: Formulas) -> list[str]:
    return names_in(*(dim for shape in formulas.values() for dim in shape))


def evaluated(dim: Dim, point: Point) -> int:
    size = substituted(dim, lambda symbol: point[symbol.value])
    assert isinstance(size, int)
    return size


def is_spatial(formulas: Formulas, name: str) -> bool:
    """Whether it is a side of an image or a volume."""
    return any(len(shape) > 3 and free(name) in shape[1:] for shape in formulas.values())


def is_leading(formulas: Formulas, name: str) -> bool:
    """Whether it is the first axis of some input, as a batch is."""
    return any(shape[:1] == (free(name),) for shape in formulas.values())


def past_of(decoder: Decoder, formulas: Formulas) -> Dim:
    name, axis = next(iter(decoder.caches.items()))
    return formulas[name][axis]


def declared_formulas(inputs: Sequence[DeclaredInput], decoder: Decoder | None) -> Formulas:
    """What the interface alone says."""
    ranked = {each.name: each.dimensions for each in inputs if each.dimensions is not None}
    names = {d.name for shape in ranked.values() for d in shape if isinstance(d, Dynamic)}
    formulas = {
        name: tuple(d if isinstance(d, int) else _spelled(d.name, names) for d in shape)
        for name, shape in ranked.items()
    }
    return _with_cache(formulas, ranked, decoder) if decoder else formulas


def _spelled(name: str, names: Container[str]) -> Dim:
    """A name may be an expression in other names, as `2*frames + 1` is."""

    def value(node: ast.expr) -> Dim:
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.Name(other) if other in names:
                return free(other)
            case ast.BinOp(left, ast.FloorDiv() | ast.Div(), ast.Constant(int(by))) if by > 0:
                return floor_div(value(left), by)
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                result: Dim = _ARITHMETIC[type(op)](value(left), value(right))
                return result
            case ast.Call(ast.Name("floor"), [argument]):
                return value(argument)
        raise Undecided

    if len(name) <= _MOST_EXPRESSION_CHARACTERS and "\\" not in name:
        with suppress(SyntaxError, ValueError, Undecided):
            if symbols(dim := value(ast.parse(name, mode="eval").body)):
                return dim
    return free(name)


def _with_cache(
    formulas: Formulas, declared: Mapping[str, tuple[int | Dynamic, ...]], decoder: Decoder
) -> Formulas:
    """All caches hold one past, and a mask covers it and the new tokens, whatever is declared.

    Exporters write `past + 1` for that total, or reuse the name of either part.
    """
    first, past_axis = next(iter(decoder.caches.items()))
    past_name = declared[first][past_axis]
    assert isinstance(past_name, Dynamic)
    past = free(past_name.name)
    total = past + formulas[decoder.tokens][1]

    def formula(name: str, axis: int) -> Dim:
        dimension, own, rank = declared[name][axis], formulas[name][axis], len(declared[name])
        if isinstance(dimension, int) or name == decoder.tokens:
            return own
        if name in decoder.caches:
            if axis == decoder.caches[name]:
                return past
            return own if dimension.named or rank != len(declared[first]) else formulas[first][axis]
        is_mask = name in decoder.masks and axis == rank - 1
        return total if is_mask or own == past + 1 or "total" in dimension.name.lower() else own

    return {n: tuple(formula(n, axis) for axis in range(len(s))) for n, s in formulas.items()}


def tied_by_graph(
    model: ir.Model, inputs: Sequence[DeclaredInput], formulas: Formulas, given: Container[str]
) -> Formulas:
    """Gives every free dimension another size, and derives those that operators then stumble on.

    Inference stops at such an operator, so each round gets further. Of two dimensions that must be
    equal, one that is `given` stays free, and else the first.
    """
    dtypes = {each.name: each.dtype for each in inputs}
    for _ in range(_MOST_ROUNDS):
        probe = _distinct_sizes(formulas)
        shapes = {n: tuple(max(evaluated(d, probe), 0) for d in s) for n, s in formulas.items()}
        env = infer_shapes(model, {n: TensorInfo(dtypes[n], shape) for n, shape in shapes.items()})
        if not (stuck := misfits(model, env)):
            break
        before, tensors = formulas, speculate_shapes(model, env, {})
        for pair in (pair for node in stuck for pair in _symbolic_pairs(node, tensors)):
            with suppress(Undecided):
                a, b = (_in_dimensions(dim, formulas) for dim in pair)
                formulas = _unified(formulas, a, b, given)
        if formulas == before:
            break
    return formulas


def _distinct_sizes(formulas: Formulas) -> Point:
    """Small, to stay within tables of positions, and odd, so that no sum of two is a third."""
    sizes = zip(free_names(formulas), count(5, 2), strict=False)
    return {name: size * (STRIDE if is_spatial(formulas, name) else 1) for name, size in sizes}


def misfits(model: ir.Model, env: ShapeEnv) -> list[ir.Node]:
    """The nodes that need two sizes to be equal which are not."""
    return [
        node
        for node in model.graph
        if any(a != b and 1 not in (a, b) for a, b in _pairs(node, env))
    ]


def _symbolic_pairs(node: ir.Node, tensors: SymbolicEnv) -> _Pairs:
    """A constant that rests on a guard may be the end of a table that a slice ran into."""
    guarded = (tensors[v] for v in node.inputs if v in tensors and tensors[v].guards)
    is_clamped = any(tensor.info for tensor in guarded)
    pairs = (pair for pair in _pairs(node, tensors) if 1 not in pair)
    return [(a, b) for a, b in pairs if not is_clamped or (symbols(a) and symbols(b))]


def _pairs(node: ir.Node, known: ShapeEnv | SymbolicEnv) -> _Pairs:
    """The sizes that the node needs to be equal. An operand of unknown shape counts as a scalar."""
    if (rule := _EQUALITIES.get((node.domain, node.op_type))) is None:
        return ()
    return rule(node, [known[v].shape if v and v in known else () for v in node.inputs])


def _in_dimensions(dim: Dim, formulas: Formulas) -> Dim:
    def formula(symbol: Symbol) -> Dim:
        if symbol.kind != "size" or symbol.value not in formulas:
            raise Undecided
        return formulas[symbol.value][symbol.index]

    return substituted(dim, formula)


def _unified(formulas: Formulas, a: Dim, b: Dim, given: Container[str]) -> Formulas:
    order = free_names(formulas)
    solutions = {
        name: other
        for dim, other in ((a, b), (b, a))
        if (name := name_if_free(dim)) and name not in names_in(other)
    }
    if not solutions:
        return formulas
    derived = max(solutions, key=lambda name: (name not in given, order.index(name)))

    def replaced(symbol: Symbol) -> Dim:
        return solutions[derived] if symbol.value == derived else dim_of(symbol)

    return {n: tuple(substituted(dim, replaced) for dim in s) for n, s in formulas.items()}


def _broadcast(_: ir.Node, shapes: Sequence[tuple[Dim, ...]]) -> Iterator[tuple[Dim, Dim]]:
    for a, b in combinations(shapes, 2):
        yield from zip(reversed(a), reversed(b), strict=False)


def _concat(node: ir.Node, shapes: Sequence[tuple[Dim, ...]]) -> Iterator[tuple[Dim, Dim]]:
    axis = node.attributes.get_int("axis", 0)
    for other in shapes[1:]:
        pairs = enumerate(zip(shapes[0], other, strict=False))
        yield from (pair for at, pair in pairs if at != axis % len(other))


def _matmul(node: ir.Node, shapes: Sequence[tuple[Dim, ...]]) -> Iterator[tuple[Dim, Dim]]:
    if len(shapes) == 2 and all(shapes):
        a, b = shapes
        yield a[-1], b[-min(len(b), 2)]
        yield from _broadcast(node, [a[:-2], b[:-2]])


def _attention(query_heads: str, cache: int) -> _EqualityRule:
    """A cache's heads are as many and as wide as the keys'. Keys may be packed with the queries."""

    def rule(node: ir.Node, shapes: Sequence[tuple[Dim, ...]]) -> Iterator[tuple[Dim, Dim]]:
        if len(shapes) <= cache or len(query := shapes[0]) != 3 or len(past := shapes[cache]) != 4:
            return
        heads = node.attributes.get_int(query_heads, 0)
        key_heads = node.attributes.get_int("kv_num_heads", heads)
        if min(heads, key_heads) > 0:
            parts = heads if node.inputs[1] else heads + 2 * key_heads
            yield from ((past[0], query[0]), (past[1], key_heads))
            yield past[3], floor_div(query[2], parts)

    return rule


_EQUALITIES: Mapping[tuple[str, str], _EqualityRule] = {
    **dict.fromkeys(Trait.ELEMENTWISE.operators, _broadcast),
    ("", "Attention"): _attention("q_num_heads", cache=4),
    ("", "Concat"): _concat,
    ("", "MatMul"): _matmul,
    (MICROSOFT, "GroupQueryAttention"): _attention("num_heads", cache=3),
    (MICROSOFT, "MultiHeadAttention"): _attention("num_heads", cache=6),
}
