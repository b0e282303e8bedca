"""Turns a region into a loop under a policy: chooses its step, and estimates its cost."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import onnx_ir as ir

from lowtide.graph.onnx.costs import FLOPS_PER_BYTE
from lowtide.passes.chunk.cost import DISPATCH_WORK
from lowtide.passes.chunk.region import Region
from lowtide.passes.chunk.scope import Scope
from lowtide.solvers.tiling import SizePolicy, balanced_step, longest_step, shortest_step

_PADDABLE = frozenset(
    ir.DataType[name]
    for name in ("FLOAT", "DOUBLE", "FLOAT16", "INT8", "UINT8", "INT32", "INT64", "BOOL")
)

_LEAST_WINDOWS = 2
"""A step is at least this many sliding windows long, or copying them would outweigh its work."""

_SHORT_ROW_SHARE = 0.5
"""Kernels do this much more work on the thin strips of a sliding window along the last axis."""

_ROW_START_ENTRIES = 5
"""Measured: to start a row of a strip takes kernels about as long as so many of its entries."""

_GROWTH_HANDICAP = 2
"""A loop may add so many times the work to run along a dynamic axis, and not across it."""


@dataclass(frozen=True)
class Policy(SizePolicy):
    bridging: float = 2.0
    """A virtual value with distant readers can be made again for each, or one loop can span them
    all. The loop spans them if the work between is at most this times the work of making it."""
    most_halo: float = 0.3
    """Chunks stop shrinking when their halos add this share to a region's work."""
    slides: bool = False
    """Loops use a sliding window wherever they can."""
    repeats_products: bool = False
    """The first pass of a dynamic quantization may compute a product that the second needs again.
    Otherwise the product is kept, however large, and only the cheap nodes after it run twice."""
    is_portable: bool = False
    """No loop cuts an input whose shape OpenVINO must know while it loads. Nor does such a policy
    slide, since OpenVINO gave wrong answers for a sliding window within other loops."""

    def within(self) -> "Policy":
        """The policy for a loop's body, in which tensors of a piece's size may exist whole."""
        return replace(self, keep_bytes=self.chunk_bytes)


@dataclass(frozen=True)
class Loop:
    region: Region
    step: int
    """Rows of the root for each trip, at the sample's sizes."""
    least_step: int
    """Below it, halos would add too much work. A dynamic model keeps to it at other sizes."""
    widest: ir.Node
    """The member with the largest piece, which `step` was chosen for."""
    kind: int | None = None
    """Planned loops of one kind have like regions."""

    @property
    def trips(self) -> int:
        return -(-(self.region.lead + self.region.extent.size) // self.step)

    @property
    def is_even(self) -> bool:
        """Every trip has `step` rows, at any input."""
        extent = self.region.extent
        return extent.fixed and extent.size % self.step == 0 and not self.region.carried

    def onto(self, counterparts: Mapping[ir.Node, ir.Node]) -> "Loop":
        return replace(
            self, region=self.region.onto(counterparts), widest=counterparts[self.widest]
        )


def loop_for(scope: Scope, policy: Policy, region: Region) -> Loop | None:
    """The longest step that keeps pieces within the policy. None if a loop would gain nothing."""
    made_bytes = {node: scope.footprint_bytes(node) for node in region.members}
    made_bytes[region.root] = scope.scratch_bytes[region.root]
    widest = max(made_bytes, key=made_bytes.__getitem__)
    gains = made_bytes[widest] > max(policy.chunk_bytes, scope.output_bytes[region.root])
    if not gains or not (steps := range(region.granule, region.extent.size, region.granule)):
        return None
    least = _least_step(scope, policy, region, steps)
    longest = max(least, _longest_step(policy, region, made_bytes, steps))
    rows = region.lead + region.extent.size
    step = balanced_step(rows, longest, region.granule, seeks_divisor=region.extent.fixed)
    loop = Loop(region, step, least, widest)
    dtypes = {scope.sizes[value].dtype for value in region.root.outputs if scope.sizes.get(value)}
    return loop if loop.is_even or region.reduction or dtypes <= _PADDABLE else None


def _least_step(scope: Scope, policy: Policy, region: Region, steps: range) -> int:
    """The shortest step whose halos the policy allows, or else the longest of all."""
    allowed_work = policy.most_halo * sum(scope.work[node] for node in region.members)
    window = max((span.rows(0) / span.cut.scale for span in region.carried.values()), default=0)

    def is_allowed(step: int) -> bool:
        return step >= _LEAST_WINDOWS * window and _halo_work(scope, region, step) <= allowed_work

    return shortest_step(steps, is_allowed)


def _longest_step(
    policy: Policy, region: Region, made_bytes: Mapping[ir.Node, int], steps: range
) -> int:
    """The longest step whose pieces the policy allows, or else the shortest of all."""
    members = ((size, region.members[node]) for node, size in made_bytes.items())
    unlike = {(size, it.geometry): it for size, it in members if size > policy.chunk_bytes}

    def too_wide(step: int) -> bool:
        pieces = (size * member.share(step) for (size, _), member in unlike.items())
        return max(pieces) > policy.chunk_bytes

    return longest_step(steps, too_wide)


def _halo_work(scope: Scope, region: Region, step: int) -> float:
    """The work that overlapping trips do twice."""
    trips = region.extent.size / step
    return sum(scope.work[node] * (trips * it.share(step) - 1) for node, it in region.with_halos)


def loop_cost(scope: Scope, policy: Policy, loop: Loop) -> tuple[int, float]:
    """The bytes of the largest value that must stay whole, and the work that the loop adds."""
    region = loop.region
    made = (
        scope.sizes.activation_bytes(value) for value in region.borders if scope.producer(value)
    )
    reread_bytes = copied_bytes = 0
    for value, slices in region.borders.items():
        size = tensor.nbytes if (tensor := scope.sizes.get(value)) else 0
        reread_bytes += 0 if slices else size
        copied_bytes += 2 * size * len(slices)
    if region.reduction:
        reread_bytes += 2 * scope.output_bytes[region.root]
    each_trip = DISPATCH_WORK * len(region.members) + FLOPS_PER_BYTE * reread_bytes
    added = _halo_work(scope, region, loop.step) + loop.trips * each_trip
    added += _short_row_share(scope, loop) * sum(scope.work[node] for node in region.members)
    added += FLOPS_PER_BYTE * copied_bytes
    stacked = region.reduction and region.reduction.combine != "carry"
    partials_bytes = loop.trips * scope.output_bytes[region.root] if stacked else 0
    handicap = _GROWTH_HANDICAP ** _growing_axes(scope, loop)
    return max([policy.keep_bytes, partials_bytes, *made]), added * handicap


def _short_row_share(scope: Scope, loop: Loop) -> float:
    """The share of work that strips add by being columns, whose entries lie apart in memory."""
    region, tensor = loop.region, scope.sizes[loop.widest.outputs[0]]
    if not region.with_halos or region.members[loop.widest].span.cut.axis < len(tensor.shape) - 1:
        return 0.0
    return _SHORT_ROW_SHARE if region.carried else _ROW_START_ENTRIES / loop.step


def _growing_axes(scope: Scope, loop: Loop) -> int:
    """The widest piece grows with so many dynamic axes, for which no shorter step makes up."""
    cut, tensor = loop.region.members[loop.widest].span.cut, scope.sizes[loop.widest.outputs[0]]
    return sum(extent.varies for axis, extent in enumerate(tensor.shape) if axis != cut.axis)
