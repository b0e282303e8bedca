"""The public interface of eager evaluation: a session, and the handles on its values."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias, TypeGuard

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from lowtide.contract.errors import BadInput
from lowtide.contract.progress import OnProgress
from lowtide.contract.results import Result
from lowtide.contract.sessions import DEFAULT_OPSET
from lowtide.eager.arrays import owned
from lowtide.eager.export import Exported, exported
from lowtide.eager.gradients import record_gradients
from lowtide.eager.graph import Graph
from lowtide.eager.nodes import Slot
from lowtide.files.arguments import AnyPath
from lowtide.files.outputs import replacing_model
from lowtide.graph.onnx.files import save_model
from lowtide.graph.onnx.tensor_info import Array
from lowtide.graph.onnx.writer import write_model
from lowtide.pipeline.library import optimize

Operand: TypeAlias = "Value | ArrayLike"


def _binary(op: str, *, reflected: bool = False) -> Callable[["Value", Operand], "Value"]:
    def method(self: "Value", other: Operand) -> "Value":
        return self._session.op(op, *((other, self) if reflected else (self, other)))

    return method


class Value:
    """A tensor that a session gave. `+`, `-`, `*`, `/`, `**` and `@` insert operators."""

    __array_ufunc__ = None  # So that `array + value` comes here too.

    def __init__(self, _session: "Session", _slot: Slot, /) -> None:
        self._session, self._slot = _session, _slot

    @property
    def name(self) -> str:
        return self._slot.name

    @property
    def version(self) -> int:
        """How many times it has been set or computed anew. 0 if it is only recorded."""
        return self._slot.node.version

    @property
    def shape(self) -> tuple[int, ...]:
        """A shape that depends on contents, as NonZero's does, takes an evaluation."""
        return info.shape if (info := self._slot.info) else self.numpy().shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return info.dtype.numpy() if (info := self._slot.info) else self.numpy().dtype

    def numpy(self) -> Array:
        """Its contents, brought up to date. The array is read-only, and never changes."""
        return self._session.flush(self)[0]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __float__(self) -> float:
        return float(self.numpy().item())

    def __int__(self) -> int:
        return int(self.numpy().item())

    def __repr__(self) -> str:
        form = self._slot.info.form if self._slot.info else "shaped by contents"
        return f"<{type(self).__name__} {self.name}: {form}, version {self.version}>"

    def __neg__(self) -> "Value":
        return self._session.op("Neg", self)

    def __rpow__(self, base: ArrayLike) -> "Value":
        """Pow's result has its base's type, which would make `2 ** x` an integer."""
        return self._session.op("Pow", owned(base, "The base", self.dtype), self)

    __add__, __radd__ = _binary("Add"), _binary("Add", reflected=True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", reflected=True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", reflected=True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", reflected=True)
    __matmul__, __rmatmul__ = _binary("MatMul"), _binary("MatMul", reflected=True)
    __pow__ = _binary("Pow")


class Variable(Value):
    def set(self, data: Operand) -> None:
        """Copy in new contents of the same shape. Readers run again when they are asked for."""
        self._session.set({self: data})


class Session:
    """A graph that is evaluated as it grows. Use each from one thread at a time."""

    def __init__(self, *, seed: int = 0, opset: int = DEFAULT_OPSET) -> None:
        self._graph = Graph(seed, opset)
        self._values: dict[Slot, Value] = {}
        self._recording = False

    @property
    def ran(self) -> tuple[str, ...]:
        """The names of the nodes that the latest call ran, in order."""
        return tuple(self._graph.ran)

    def constant(self, data: ArrayLike, *, name: str | None = None) -> Value:
        return self._value(self._begin_call().constant(owned(data, name or "The constant"), name))

    def variable(self, data: ArrayLike, *, name: str | None = None) -> Variable:
        slot = self._begin_call().variable(owned(data, name or "The variable"), name)
        variable = self._values[slot] = Variable(self, slot)
        return variable

    def source(self, data: Callable[[], ArrayLike] | Array, *, name: str | None = None) -> Value:
        """A callback, or a buffer that others write to. It is read now, and on every request."""
        return self._value(
            self._begin_call().source(data if callable(data) else lambda: data, name)
        )

    def op(
        self, op: str, /, *inputs: "Operand | None", name: str | None = None, **attributes: object
    ) -> Value:
        """Insert an ONNX operator, and return its first output. None leaves an input out.

        Raises `BadInput` if a shape or type is wrong, and leaves the session as it was.
        """
        return self._insert(op, inputs, attributes, None, name)[0]

    def multi_op(
        self,
        op: str,
        /,
        *inputs: "Operand | None",
        outputs: int,
        name: str | None = None,
        **attributes: object,
    ) -> tuple[Value, ...]:
        """As `op`, for the first `outputs` outputs of an operator such as Split or TopK."""
        return self._insert(op, inputs, attributes, outputs, name)[:outputs]

    @contextmanager
    def record(self) -> Iterator[None]:
        """Inside, operators are checked and inserted but not run."""
        before, self._recording = self._recording, True
        try:
            yield
        finally:
            self._recording = before

    def flush(self, *values: Value) -> list[Array]:
        """The contents of `values`, from one evaluation that runs only what they need."""
        views = [
            array.view() for array in self._begin_call().evaluate([*map(self._slot_of, values)])
        ]
        for view in views:
            view.flags.writeable = False
        return views

    def set(self, changes: Mapping[Variable, Operand]) -> None:
        """Set several variables at once, each to data or to what a value holds before any is set.

        Raises `BadInput` if one does not fit, and sets none.
        """
        if not isinstance(changes, Mapping):
            raise BadInput("Give each variable its new contents, as in set({u: 1.0, v: 2.0}).")
        self._begin_call().assign(
            {
                self._slot_of(variable): data._slot if self._owns(data) else data
                for variable, data in changes.items()
            }
        )

    def gradients(self, loss: Value, variables: Sequence[Value]) -> list[Value]:
        """Record the gradient of a scalar by each variable. They follow later changes too."""
        if isinstance(variables, Value):
            raise BadInput("Give the variables in a list, as in gradients(loss, [w]).")
        slots = record_gradients(
            self._begin_call(), self._slot_of(loss), [*map(self._slot_of, variables)]
        )
        return [*map(self._value, slots)]

    def export(self, outputs: Mapping[str, Value], path: AnyPath) -> None:
        """Write an ONNX model. Variables and sources are its inputs, and constants its weights."""
        with replacing_model(Path(path)) as staged:
            write_model(self._exported(outputs).model.ir, staged, external_data=False)

    def optimize(
        self,
        outputs: Mapping[str, Value],
        folder: AnyPath,
        *,
        on_progress: OnProgress | None = None,
        **options: object,
    ) -> Result:
        """`lowtide.optimize` on the export, with the inputs' present contents as its sample."""
        export = self._exported(outputs)
        with TemporaryDirectory(prefix="lowtide-") as scratch:
            path = save_model(export.model, Path(scratch))
            sample = export.feeds or None
            return optimize(path, folder, inputs=sample, on_progress=on_progress, **options)

    def _begin_call(self) -> Graph:
        """The graph, at the start of a call that `ran` will describe."""
        self._graph.ran.clear()
        return self._graph

    def _insert(
        self,
        op: str,
        inputs: Sequence["Operand | None"],
        attributes: Mapping[str, object],
        outputs: int | None,
        name: str | None,
    ) -> tuple[Value, ...]:
        given = [self._slot_of(each) if _holds_value(each) else each for each in inputs]
        node = self._begin_call().insert(
            op, given, attributes, outputs=outputs, name=name, record=self._recording
        )
        return tuple(map(self._value, node.outputs))

    def _exported(self, outputs: Mapping[str, Value]) -> Exported:
        if not isinstance(outputs, Mapping):
            raise BadInput('Give the outputs by name, as in {"y": y}.')
        return exported(
            self._begin_call(), {name: self._slot_of(each) for name, each in outputs.items()}
        )

    def _value(self, slot: Slot) -> Value:
        return self._values.setdefault(slot, Value(self, slot))

    def _owns(self, given: object) -> TypeGuard[Value]:
        return isinstance(given, Value) and given._session is self

    def _slot_of(self, value: object) -> Slot:
        if isinstance(value, list | tuple) and _holds_value(value):
            raise BadInput("Values are in a list. Pass each by itself, or join them with Concat.")
        if not self._owns(value):
            raise BadInput(f"{value!r:.80} is no value of this session. Insert it here first.")
        return value._slot


def _holds_value(given: object) -> bool:
    """numpy would copy a list of values into a constant, which follows none of their changes."""
    if isinstance(given, list | tuple):
        return any(map(_holds_value, given))
    return isinstance(given, Value)
