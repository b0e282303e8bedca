"""What a model declares of the inputs that a caller must feed.

Each is given as one array. A sequence's first axis counts its tensors, and an optional input is
always present.
"""

from dataclasses import dataclass

import onnx_ir as ir

from lowtide.contract.errors import BadInput
from lowtide.contract.limits import check_shape
from lowtide.graph.onnx.structure import name_of, real_inputs

_NO_NAMES = (None, "", "?", "-1", "None")


@dataclass(frozen=True)
class Dynamic:
    """A dimension of any size. An unnamed one is called after its place, as in `x[0]`."""

    name: str
    named: bool = True


@dataclass(frozen=True)
class DeclaredInput:
    name: str
    dtype: ir.DataType
    dimensions: tuple[int | Dynamic, ...] | None
    """None if even the rank is open."""

    def dimensions_at(self, rank: int) -> tuple[int | Dynamic, ...]:
        if self.dimensions is None:
            return tuple(_unnamed(self.name, axis) for axis in range(rank))
        return self.dimensions

    def check_shape(self, shape: tuple[int, ...], source: str) -> None:
        dimensions = self.dimensions_at(len(shape))
        fixed = (pair for pair in zip(dimensions, shape, strict=False) if isinstance(pair[0], int))
        if len(dimensions) != len(shape) or any(wanted != given for wanted, given in fixed):
            raise BadInput(
                f"{source} gives {self.name} the shape {shape_text(shape)}, but the model takes "
                f"{shape_text(dimensions)}. Give it that rank and those fixed sizes."
            )


def declared_inputs(model: ir.Model) -> list[DeclaredInput]:
    return [declared_input(value) for value in real_inputs(model) if _fits_an_array(value)]


def unfeedable_inputs(model: ir.Model) -> list[str]:
    """The names of the inputs that no array can stand for, such as maps."""
    return [name_of(value) for value in real_inputs(model) if not _fits_an_array(value)]


def is_sequence(value: ir.Value) -> bool:
    return isinstance(_if_present(value), ir.SequenceType)


def shape_text(shape: tuple[int | Dynamic, ...]) -> str:
    sizes = (str(d) if isinstance(d, int) else d.name if d.named else "?" for d in shape)
    return f"[{', '.join(sizes)}]"


def declared_input(value: ir.Value) -> DeclaredInput:
    name = name_of(value)
    if not _fits_an_array(value) or not value.dtype:
        raise BadInput(
            f"Input {name} is no tensor of a known type. Export the model with a type for it."
        )
    if value.shape is None:
        return DeclaredInput(name, value.dtype, None)
    sizes = [-1, *value.shape] if is_sequence(value) else list(value.shape)
    check_shape([1] * len(sizes), f"Input {name}")
    dimensions = (_dimension(size, name, axis) for axis, size in enumerate(sizes))
    return DeclaredInput(name, value.dtype, tuple(dimensions))


def _if_present(value: ir.Value) -> ir.TypeProtocol | None:
    return value.type.elem_type if isinstance(value.type, ir.OptionalType) else value.type


def _fits_an_array(value: ir.Value) -> bool:
    """An input with no type passes, so that `declared_input` refuses it with a better message."""
    kind = _if_present(value)
    element = kind.elem_type if isinstance(kind, ir.SequenceType) else kind
    return element is None or isinstance(element, ir.TensorType)


def _dimension(size: int | ir.SymbolicDim, name: str, axis: int) -> int | Dynamic:
    if isinstance(size, int):
        return size if size >= 0 else _unnamed(name, axis)
    return _unnamed(name, axis) if size.value in _NO_NAMES else Dynamic(str(size.value))


def _unnamed(name: str, axis: int) -> Dynamic:
    return Dynamic(f"{name}[{axis}]", named=False)
