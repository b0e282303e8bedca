"""Replays a random operator: reruns it under the state that its generator had at the first run.

PyTorch's `run_with_rng_state` takes the current device's generator, and not that of the device on
which the operator runs. It also leaves the state changed if the operator fails.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx

from lowtide.torch.operators import tensors_in, traced


def state_name(node: fx.Node) -> str:
    return f"{node.name}.generator"


def state_bytes(node: fx.Node) -> int:
    """A state lies in the host's memory, so an accelerator's takes nothing from the budget."""
    device = device_of(node)
    return generator_state(device).nbytes if device.type == "cpu" else 0


def traced_state(node: fx.Node) -> Tensor:
    state = generator_state(device_of(node))
    return tensors_in(traced(node))[0].new_empty(state.shape, dtype=state.dtype, device="cpu")


def device_of(node: fx.Node) -> torch.device:
    """The device whose default generator the operator draws from."""
    return tensors_in(traced(node))[0].device


def generator_state(device: torch.device) -> Tensor:
    if device.type == "cpu":
        return torch.get_rng_state()
    state: Tensor = torch.get_device_module(device).get_rng_state(device)
    return state


def replay(
    state: Tensor, device: torch.device, draw: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    """Leaves the generator as it was."""
    present = generator_state(device)
    _set_generator_state(device, state)
    try:
        return draw(*args, **kwargs)
    finally:
        _set_generator_state(device, present)


def _set_generator_state(device: torch.device, state: Tensor) -> None:
    if device.type == "cpu":
        torch.set_rng_state(state)
    else:
        torch.get_device_module(device).set_rng_state(state, device)
