"""Has Inductor generate the code for one graph."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import fx

from lowtide.torch import private
from lowtide.torch.inductor.barriers import NearbyFusion

inductor = private.inductor()

# Each of these would move a kernel, or change a buffer's size or lifetime.
_AS_SCHEDULED = {
    "reorder_for_peak_memory": False,
    "reorder_for_locality": False,
    "reorder_for_compute_comm_overlap": False,
    "allow_buffer_reuse": False,
    "inplace_buffers": False,
    "comprehensive_padding": False,
    "layout_optimization": False,
    "combo_kernels": False,
    "triton.cudagraphs": False,
}


def compile_as_scheduled(
    module: fx.GraphModule, inputs: Sequence[Any], **settings: Any
) -> Callable[[list[Any]], Any]:
    """For a graph that has its barriers. CUDA graphs would replay an opaque call's first run."""
    with inductor.config.patch(_AS_SCHEDULED), inductor.V.set_choices_handler(NearbyFusion()):
        compiled: Callable[[list[Any]], Any] = inductor.compile_fx_inner(
            module, inputs, **settings | {"cudagraphs": None}
        )
    return compiled
