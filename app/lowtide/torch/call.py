"""A traced call of an ATen operator, with its arguments by name. Rules are written over these."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from torch import Tensor, fx

from lowtide.torch.operators import traced
from lowtide.torch.private import OpOverload, schema


class Call:
    def __init__(self, node: fx.Node) -> None:
        assert isinstance(node.target, OpOverload)
        self.node, self.target = node, node.target
        self.name = self.target.name().removeprefix("aten::").partition(".")[0]
        """`add` for any of its overloads, but `prims::fma`."""
        self._parameters = schema(self.target).arguments

    @cached_property
    def given(self) -> dict[str, Any]:
        names = (parameter.name for parameter in self._parameters)
        return dict(zip(names, self.node.args, strict=False)) | dict(self.node.kwargs)

    @cached_property
    def arguments(self) -> dict[str, Any]:
        """All of them, in the schema's order, with defaults."""
        return {it.name: self.given.get(it.name, it.default_value) for it in self._parameters}

    @cached_property
    def operands(self) -> list[tuple[str, fx.Node]]:
        """The tensors that it reads, each with the name of the argument that it is in."""
        return [
            (name, each)
            for name, argument in self.given.items()
            for each in (argument if isinstance(argument, Sequence) else [argument])
            if is_tensor(each)
        ]

    @cached_property
    def results(self) -> list[Any]:
        result = traced(self.node)
        return list(result) if isinstance(result, tuple | list) else [result]

    @cached_property
    def ports(self) -> list[Any]:
        """What was traced for each operand, and then for each result."""
        return [*(traced(node) for _, node in self.operands), *self.results]

    @property
    def first(self) -> Tensor:
        """Its first operand."""
        tensor: Tensor = traced(self.operands[0][1])
        return tensor

    def dims(self, name: str, rank: int) -> list[int]:
        """An argument that names axes, counted from 0. None and the empty list mean all."""
        given = self.arguments.get(name)
        named = [given] if isinstance(given, int) else given or range(rank)
        return [axis % max(rank, 1) for axis in named]

    def args_and_kwargs(self, values: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Arguments by name, passed the way that this call passes its own."""
        positional = list(self.given)[: len(self.node.args)]
        keywords = {name: value for name, value in values.items() if name not in positional}
        return tuple(values[name] for name in positional), keywords


def call_of(node: fx.Node) -> Call | None:
    return Call(node) if isinstance(node.target, OpOverload) else None


def is_tensor(argument: object) -> bool:
    return isinstance(argument, fx.Node) and isinstance(traced(argument), Tensor)
