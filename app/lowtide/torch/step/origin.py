"""Where a graph lies in what Dynamo is compiling, and what cut it off from the rest."""

from dataclasses import dataclass
from traceback import FrameSummary
from types import CodeType

import torch
from torch import SymInt, Tensor, fx

from lowtide.torch.operators import tensors_in
from lowtide.torch.private import (
    autocast_devices,
    can_guard,
    compiling_code,
    graph_break,
    graph_break_within,
    innermost_caller,
    is_resumed,
    traced_inputs,
)

_UNCOMPILED = "Dynamo runs this function uncompiled, as it does one with a graph break in a loop"
# Dynamo's words for the commonest break are the name of a method of its own.
_PLAINER = {"generic_jump": "A branch on a tensor's value"}


@dataclass(frozen=True)
class Break:
    file: str
    line: int | None
    reason: str

    def __str__(self) -> str:
        return f"{self.file}{f':{self.line}' if self.line else ''} ({self.reason})"


@dataclass(frozen=True)
class Origin:
    key: str
    """Equal for a graph and what Dynamo makes of it when it compiles the same call again."""
    node_count: int
    dynamic_sizes: tuple[int | SymInt, ...]
    code: CodeType
    """The function that Dynamo made the graph from."""
    ends_at: Break | None
    """None if the graph runs until that function returns."""
    outer: Break | None
    """What kept the function from being traced with its caller, if the user compiled that too."""

    @property
    def is_whole(self) -> bool:
        return not (self.ends_at or self.outer or is_resumed(self.code))

    def cut_by(self, previous: Break | None) -> Break | None:
        """Why the graph ends where it does. A function that resumed ends by its earlier break."""
        return self.ends_at or (previous if is_resumed(self.code) else None) or self.outer


def origin_of(module: fx.GraphModule) -> Origin:
    """Call it while Dynamo compiles `module`."""
    ending, caller, inputs = graph_break(module), innermost_caller(), traced_inputs(module)
    casting = filter(torch.is_autocast_enabled, autocast_devices())
    state = [*map(torch.get_autocast_dtype, casting), torch.is_grad_enabled()]
    sizes = (size for tensor in tensors_in(inputs) for size in tensor.shape)
    return Origin(
        key=repr((module.code, [*map(_signature, inputs)], state)),
        node_count=len(module.graph.nodes),
        dynamic_sizes=tuple({str(size): size for size in sizes if can_guard(size)}.values()),
        code=compiling_code(),
        ends_at=_break(*ending) if ending else None,
        outer=_break(*graph_break_within(caller) or (caller, _UNCOMPILED)) if caller else None,
    )


def _signature(value: object) -> object:
    if isinstance(value, Tensor):
        return value.shape, value.dtype, value.device, value.requires_grad
    return value if isinstance(value, SymInt) else type(value)


def _break(frame: FrameSummary, reason: str) -> Break:
    headline = reason.strip().partition("\n")[0].rstrip(".")
    return Break(frame.filename, frame.lineno, _PLAINER.get(headline.partition(" ")[0], headline))
